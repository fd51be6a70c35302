import { setTimeout as sleep } from "node:timers/promises";
import { create, toJsonString } from "@bufbuild/protobuf";
import { clusterNodeProblems } from "../../compile/refusals/node-list.ts";
import { KkError } from "../../shared/errors.ts";
import { type NodeStatus, type PlanStatus, PlanStatusSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { type BackupFacts, BackupFactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { PlanRecord } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { type Identity, mayUsePlan } from "../../shared/tls/identity.ts";
import { gistOf } from "../observe/node-status.ts";
import { highest } from "../runs/lease.ts";
import { revisionLost } from "../store/plan-store.ts";
import { isActive } from "../store/run-store.ts";
import type { Store } from "../store/store.ts";
import type { Api, ApiHandlers } from "./api.ts";
import { viewFor } from "./viewers.ts";

const WATCH_PAUSE_MS = 1_000;

export function statusHandlers({ store, observer, standing }: Api): Pick<ApiHandlers, "getStatus" | "watchStatus"> {
  const plansOf = async (caller: Identity): Promise<PlanRecord[]> =>
    (await store.plans.list()).filter(({ name }) => mayUsePlan(caller, name));
  const plansNamed = async (plan: string, caller: Identity): Promise<PlanRecord[]> =>
    plan === "" ? plansOf(caller) : [await store.plans.require(plan)];
  const known = async (records: PlanRecord[]): Promise<NodeStatus[]> =>
    (await Promise.all(records.map((record) => observer.statuses(record)))).flat();
  const observed = async (records: PlanRecord[]): Promise<NodeStatus[]> => {
    await Promise.all(records.map((record) => observer.observe(record, record.nodes, standing ? "unseen" : "all")));
    return known(records);
  };

  const overall = (records: PlanRecord[], nodes: NodeStatus[]): Promise<PlanStatus[]> =>
    Promise.all(
      records.map((record) =>
        planStatus(
          store,
          record,
          nodes.filter(({ plan }) => plan === record.name),
        ),
      ),
    );

  return {
    async getStatus({ plan, node }, { caller }) {
      const whole = await plansNamed(plan, caller);
      const holding = whole.filter(({ nodes }) => nodes.some(({ name }) => [name, ""].includes(node)));
      if (node !== "" && holding.length === 0) {
        throw new KkError({
          code: "not-found",
          message: `there is no node named ${node}`,
          remedy: "See `kkctl status`.",
        });
      }
      // Only a control plane knows whether a node is cordoned.
      const withControlPlanes = holding.map((record) => ({
        ...record,
        nodes: record.nodes.filter(({ name, roles }) => [name, ""].includes(node) || roles.includes("control-plane")),
      }));
      const nodes = (await observed(withControlPlanes)).filter(({ name }) => [name, ""].includes(node));
      const view = viewFor(caller);
      return { nodes: nodes.map(view.node), plans: (await overall(whole, nodes)).map(view.plan), standing };
    },

    async *watchStatus({ plan }, { caller, signal }) {
      let sent: Map<string, { readonly status: NodeStatus; readonly fingerprint: string }> | undefined;
      let sentPlans = "";
      let records = await plansNamed(plan, caller);
      for (let statuses = await observed(records); ; ) {
        const plans = (await overall(records, statuses)).map(viewFor(caller).plan);
        const plansFingerprint = plans.map((status) => toJsonString(PlanStatusSchema, status)).join();
        const shown = statuses.map(viewFor(caller).node);
        const now = new Map(
          shown.map((status) => [`${status.plan}/${status.name}`, { status, fingerprint: gistOf(status) }]),
        );
        const nodes = [...now]
          .filter(([key, { fingerprint }]) => sent?.get(key)?.fingerprint !== fingerprint)
          .map(([, { status }]) => status);
        const gone = [...(sent ?? [])]
          .filter(([key]) => !now.has(key))
          .map(([, { status }]) => ({ plan: status.plan, name: status.name }));
        if (!sent || nodes.length + gone.length > 0 || plansFingerprint !== sentPlans) yield { nodes, gone, plans };
        sentPlans = plansFingerprint;
        sent = now;

        await sleep(WATCH_PAUSE_MS, undefined, { signal });
        records = (await plansOf(caller)).filter(({ name }) => plan === "" || name === plan);
        await Promise.all(records.map((record) => observer.observe(record, record.nodes, "unseen")));
        if (!standing) for (const record of records) observer.observeDue(record);
        statuses = await known(records);
      }
    },
  };
}

/** A plan's overall status. `nodes` holds only the nodes that were asked for, while the record has them all. */
async function planStatus(
  { leases, runs, plans }: Store,
  record: PlanRecord,
  nodes: readonly NodeStatus[],
): Promise<PlanStatus> {
  const { name, head } = record;
  const [{ run: id }, intact] = await Promise.all([leases.get(name), plans.isIntact(record, head)]);
  const run = id === "" ? undefined : await runs.findSummary(id);
  const activeRun = run && isActive(run) ? run : undefined;
  const names = record.nodes.map((node) => node.name);
  const facts = nodes.flatMap((node) => (node.reachable && node.facts) || []);
  return create(PlanStatusSchema, {
    name,
    revision: head,
    activeRun,
    backups: newestBackups(nodes),
    behind: nodes
      .filter(({ revision, debt }) => revision !== head || (debt && !debt.maintenance))
      .map((node) => node.name),
    problems: [
      ...(intact ? [] : revisionLost(record).problems),
      // During a run, the cluster's nodes may rightly differ from the plan's.
      ...(activeRun ? [] : clusterNodeProblems(name, names, facts)),
    ],
  });
}

/** A snapshot on a node that does not answer may be lost, while a backup that has left it is not. */
function newestBackups(nodes: readonly NodeStatus[]): BackupFacts | undefined {
  const known = nodes.flatMap(({ reachable, facts }) =>
    facts?.upkeep?.backups ? [{ reachable, ...facts.upkeep.backups }] : [],
  );
  if (known.length === 0) return undefined;
  const offNodeUnixMs = highest(known.map((one) => one.offNodeUnixMs));
  const onNodes = known.filter(({ reachable }) => reachable).map((one) => one.newestUnixMs);
  return create(BackupFactsSchema, { newestUnixMs: highest([offNodeUnixMs, ...onNodes]), offNodeUnixMs });
}
