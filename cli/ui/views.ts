import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { NodeStatus, Run, RunEvent } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { statesOf } from "../../shared/node-state.ts";
import { logLineOf, problemsOfRun, runStateName, taskStateName } from "../runs/describe.ts";
import type { NodeView, ProblemView, RunMessage, RunView } from "./model.ts";

const IMAGE_STEP = "image:";

export function nodeKey({ plan, name }: NodeStatus): string {
  return `${plan}/${name}`;
}

export function nodeView(node: NodeStatus): NodeView {
  const { plan, name, address, roles, labels } = node;
  const images = (node.facts?.owned ?? []).filter((id) => id.startsWith(IMAGE_STEP));
  return {
    ...{ key: nodeKey(node), plan, name, address, roles, labels },
    // Why a node does not answer is among its health problems, and says nothing of its health.
    states: statesOf(node).filter((state) => node.reachable || state !== "unhealthy"),
    facts: factsOf(node),
    lastSeen: Number(node.lastSeenUnixMs),
    health: node.health.map(problemView),
    drift: node.drift.map(({ summary, diff }) => ({ summary, diff })),
    images: images.map((id) => ({
      ref: id.slice(IMAGE_STEP.length),
      missing: node.drift.some(({ step }) => step === id),
    })),
  };
}

export function runView(run: Run): RunView {
  const { id, plan, revision, operation, operator, changedNodes, behind } = run;
  return {
    ...{ id, plan, revision, operation, operator, changedNodes, behind },
    state: runStateName(run),
    started: Number(run.startedUnixMs),
    ended: Number(run.endedUnixMs),
    problems: problemsOfRun(run).map(problemView),
  };
}

export function runMessage(event: RunEvent): RunMessage {
  const { kind } = event;
  const log = logLineOf(event);
  if (kind.case === "run") return { run: runView(kind.value), log };
  if (kind.case === "task") {
    const { id, node, phase, wave, startedUnixMs, endedUnixMs, failure } = kind.value;
    const times = { started: Number(startedUnixMs), ended: Number(endedUnixMs) };
    const state = taskStateName(kind.value);
    return { task: { id, node, phase, wave, state, ...times, failure: failure && problemView(failure) }, log };
  }
  if (kind.case !== "progress" || kind.value.progress?.kind.case !== "started") return { log };
  const { step: id, kind: started } = kind.value.progress;
  return { step: { task: kind.value.task, id, summary: started.value, started: Number(event.unixMs) }, log };
}

function problemView({ code, message, remedy, nodes, step, source, warning }: Problem): ProblemView {
  const place = [[source?.file, source?.line].filter(Boolean).join(":"), source?.field].filter(Boolean).join(" ");
  return { code, message, remedy, nodes, step, place, warning };
}

function factsOf({ plan, address, roles, labels, revision, targetRevision, facts }: NodeStatus): [string, string][] {
  const host = facts?.host;
  const joined = (...parts: unknown[]): string => parts.filter(Boolean).join(", ");
  const all = {
    Plan: `${plan}, revision ${revision}${revision === targetRevision ? "" : `, due ${targetRevision}`}`,
    Address: address,
    Roles: joined(...roles),
    Labels: joined(...Object.entries(labels).map(([key, value]) => `${key}=${value}`)),
    System: host && joined(`${host.osId} ${host.osVersion}`.trim(), host.arch),
    Kernel: host && joined(host.kernel, host.cgroupVersion && `cgroup v${host.cgroupVersion}`),
    Hardware: host?.cpus ? `${host.cpus} CPUs, ${(Number(host.memoryBytes) / 2 ** 30).toFixed(1)} GiB` : "",
    Kubelet: facts?.kubernetes?.kubeletVersion,
    "API server": facts?.kubernetes?.apiServerVersion,
    containerd: facts?.containerd?.version,
    runc: facts?.containerd?.runcVersion,
    Agent: joined(facts?.agentVersion, facts?.confined && "confined to a folder"),
  };
  return Object.entries(all).flatMap(([name, value]): [string, string][] => (value ? [[name, value]] : []));
}
