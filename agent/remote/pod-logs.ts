import { KkError } from "../../shared/errors.ts";
import { poll } from "../../shared/poll.ts";
import { someOf } from "../../shared/words.ts";
import type { ReadContext, ReadHost } from "../host/host.ts";
import { POD_LOGS } from "../resources/kubeadm/static-pods.ts";
import { ContainerLog } from "./container-log.ts";
import type { LogLine, LogRange } from "./log-lines.ts";

const DEFAULT_NAMESPACE = "kube-system";
const POLL_MS = 250;
const LINES_IN_BATCH = 200;
const MOST_NAMED = 20;

/** The kubelet's folder for one pod. A static pod gets a new one whenever its manifest changes. */
interface PodFolder {
  readonly path: string;
  /** NAMESPACE/NAME. */
  readonly fullName: string;
  readonly name: string;
}

/**
 * Streams the logs of each attempt of a pod's containers, oldest first. It reads the kubelet's files, and so needs
 * neither the API server, the kubelet nor the runtime.
 */
export async function* readPodLog(
  pod: string,
  { lastLines, sinceMs = 0, follow }: LogRange,
  { host, signal }: ReadContext,
): AsyncIterable<LogLine[]> {
  const isChosen = await choosePods(pod, host);
  const logs = new Map<string, ContainerLog>();
  let tail = lastLines;
  try {
    for await (const _ of poll({ intervalMs: POLL_MS, signal })) {
      const present = await attemptsIn((await podFolders(host)).filter(isChosen), host);
      for (const [path, source] of present) {
        if (!logs.has(path)) logs.set(path, new ContainerLog(host, path, source, sinceMs));
      }
      for (const [path, log] of logs) {
        const isLast = !follow || !present.has(path);
        const lines = log.read(isLast, signal);
        yield* tail === undefined ? lines : lastOf(lines, tail);
        if (!isLast) continue;
        logs.delete(path);
        await log.close();
      }
      if (!follow) return;
      tail = undefined;
    }
  } finally {
    await Promise.all([...logs.values()].map((log) => log.close()));
  }
}

/** A pod's whole name chooses that pod. Otherwise the name may lack its last parts, such as the node's name. */
async function choosePods(pod: string, host: ReadHost): Promise<(folder: PodFolder) => boolean> {
  const wanted = pod.includes("/") ? pod : `${DEFAULT_NAMESPACE}/${pod}`;
  const folders = await podFolders(host);
  const tests = [
    ({ fullName }: PodFolder): boolean => fullName === wanted,
    ({ fullName }: PodFolder): boolean => fullName.startsWith(`${wanted}-`),
  ];
  const found = tests.find((test) => folders.some(test));
  if (found) return found;
  const names = new Set(folders.map(({ fullName }) => fullName.replace(`${DEFAULT_NAMESPACE}/`, "")));
  const known = [...names].sort((a, b) => Number(a.includes("/")) - Number(b.includes("/")));
  throw new KkError({
    code: "not-found",
    message: `the node has no log of a pod ${wanted} in ${POD_LOGS}`,
    remedy: `${known.length > 0 ? `Name one of: ${someOf(known, MOST_NAMED)}. ` : ""}If the pod never started, --unit kubelet says why. On k3s, the control plane logs to --unit k3s.`,
  });
}

async function podFolders(host: ReadHost): Promise<PodFolder[]> {
  return (await host.list(POD_LOGS)).flatMap((folder) => {
    const [namespace, name] = folder.split("_");
    return name ? { path: `${POD_LOGS}/${folder}`, fullName: `${namespace}/${name}`, name } : [];
  });
}

/** Gives the label of each attempt by the path of its log, with the one that wrote last at the end. */
async function attemptsIn(pods: readonly PodFolder[], host: ReadHost): Promise<Map<string, string>> {
  const found: { path: string; source: string; writtenMs: number }[] = [];
  for (const pod of pods) {
    for (const container of await host.list(pod.path)) {
      const folder = `${pod.path}/${container}`;
      // In the middle of a rotation, an attempt has only files such as 0.log.20260131-120000.
      const attempts = new Set((await host.list(folder)).flatMap((name) => /^\d+(?=\.log)/.exec(name)?.[0] ?? []));
      for (const attempt of [...attempts].sort((a, b) => Number(a) - Number(b))) {
        const path = `${folder}/${attempt}.log`;
        const writtenMs = (await host.stat(path))?.mtimeMs ?? Date.now();
        found.push({ path, source: `${pod.name}/${container}#${attempt}`, writtenMs });
      }
    }
  }
  return new Map(found.sort((a, b) => a.writtenMs - b.writtenMs).map(({ path, source }) => [path, source]));
}

async function* lastOf(batches: AsyncIterable<LogLine[]>, count: number): AsyncIterable<LogLine[]> {
  const kept: LogLine[] = [];
  for await (const batch of batches) kept.splice(0, kept.push(...batch) - count);
  while (kept.length > 0) yield kept.splice(0, LINES_IN_BATCH);
}
