import { KkError, messageOf } from "../../shared/errors.ts";
import type { EtcdAccess } from "../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { withoutBrackets } from "../../shared/values/host.ts";
import type { Host, ReadContext } from "../host/host.ts";
import { type Access, requestJson } from "./kubernetes/api.ts";
import { type Wait, waitUntil } from "./wait.ts";

/** A value can have a megabyte. */
const RANGE_PAGE = 32;
const SLOW_CALL_MS = 10 * 60_000;

interface RangePage {
  readonly header: { revision: string };
  readonly kvs?: readonly { key: string; value?: string }[];
  readonly more?: boolean;
}

/** A member of etcd, as its API lists it. */
export interface Member {
  readonly ID: string;
  /** The name, which is absent until the member has started. */
  readonly name?: string;
  readonly peerURLs: readonly string[];
  readonly clientURLs?: readonly string[];
  readonly isLearner?: boolean;
}

/** Finds a node's member. One that was added but never started has no name, and is known only by its address. */
export function memberFor(members: readonly Member[], node: string, address: string): Member | undefined {
  const isAt = (url: string): boolean => withoutBrackets(new URL(url).hostname) === address;
  return members.find(({ name, peerURLs }) => (name ? name === node : peerURLs.some(isAt)));
}

/** Lists etcd's members, learners included. */
export async function listMembers(etcd: EtcdAccess, context: ReadContext): Promise<Member[]> {
  return (await callCluster<{ members: Member[] }>(etcd, "member/list", {}, context)).members;
}

/** The voting members of an etcd, with the names of those that cannot serve. */
export interface Voters {
  readonly count: number;
  readonly down: readonly string[];
}

/** Throws unless the voters that stay have a quorum. `noun` is the distribution's word for them. */
export function requireQuorumWithout(leaving: string | undefined, { count, down }: Voters, noun: string): void {
  if (count - down.length > count / 2) return;
  throw new KkError({
    code: "change-refused",
    message: `etcd would have no quorum without ${leaving}: ${down.join(", ")} of the other ${noun} cannot serve`,
    remedy: `Bring those back first. If most ${noun} are lost for good, restore from a backup.`,
  });
}

/** Takes a member out of etcd, unless that would cost the quorum. */
export async function removeMember(
  etcd: EtcdAccess,
  leaving: Member,
  context: ReadContext & Pick<Wait, "log">,
): Promise<void> {
  const voters = (await listMembers(etcd, context)).filter(({ ID, isLearner }) => ID !== leaving.ID && !isLearner);
  const down = await unhealthyAmong(etcd, voters, context);
  requireQuorumWithout(leaving.name, { count: voters.length, down }, "members");
  // etcd refuses a change of members for some seconds after the last one.
  const wait = { ...context, what: "etcd to drop the member", remedy: "See etcd's log in /var/log/pods.", seconds: 90 };
  await waitUntil(wait, async () => {
    if (!(await listMembers(etcd, context)).some(({ ID }) => ID === leaving.ID)) return undefined;
    await callCluster(etcd, "member/remove", { ID: leaving.ID }, context);
    return "it is being removed";
  });
}

/** Names those of the members that cannot serve. */
export async function unhealthyAmong(
  etcd: EtcdAccess,
  members: readonly Member[],
  context: ReadContext,
): Promise<string[]> {
  const health = await Promise.all(members.map((member) => isHealthy(etcd, member, context)));
  return members.filter((_, index) => !health[index]).map(({ name, peerURLs }) => name ?? peerURLs.join());
}

/** Says why a member is not healthy, as when it has no quorum. It throws if the member does not answer. */
export async function whyUnhealthy(etcd: EtcdAccess, context: ReadContext): Promise<string | undefined> {
  const request = { method: "GET", path: "/health", timeoutMs: 10_000 };
  const { status, text } = await requestJson(await accessTo(etcd, context), request, context.signal);
  return status === 200 ? undefined : `${status}: ${text.trim()}`;
}

/** Whether a member answers and is part of a quorum. */
export async function isHealthy(etcd: EtcdAccess, { clientURLs = [] }: Member, context: ReadContext): Promise<boolean> {
  const [url] = clientURLs;
  return url !== undefined && (await whyUnhealthy({ ...etcd, url }, context).catch(() => "down")) === undefined;
}

/** Calls etcd's cluster API. */
export function callCluster<Reply>(
  etcd: EtcdAccess,
  method: string,
  body: object,
  context: ReadContext,
): Promise<Reply> {
  return call(etcd, `cluster/${method}`, body, context);
}

/** Reads the present value of every key that starts with a prefix, a page at a time. */
export async function* readRange(
  etcd: EtcdAccess,
  prefix: string,
  context: ReadContext,
): AsyncIterable<{ key: string; value: Buffer }> {
  const encoded = (key: string): string => Buffer.from(key, "latin1").toString("base64");
  for (let from: string | undefined = prefix; from !== undefined; ) {
    const request = { key: encoded(from), range_end: encoded(`${prefix}\xff`), limit: RANGE_PAGE };
    const page: RangePage = await call(etcd, "kv/range", request, context);
    const pairs = (page.kvs ?? []).map(({ key, value = "" }) => ({
      key: Buffer.from(key, "base64").toString("latin1"),
      value: Buffer.from(value, "base64"),
    }));
    yield* pairs;
    from = page.more ? `${pairs.at(-1)?.key}\0` : undefined;
  }
}

/**
 * Drops every earlier revision, and then has each member in turn write its database anew. Until then the freed pages
 * keep their bytes, and so does every snapshot.
 */
export async function dropHistory(etcd: EtcdAccess, context: ReadContext & Pick<Wait, "log">): Promise<void> {
  const { header } = await call<RangePage>(etcd, "kv/range", { key: "AA==" }, context);
  const members = await listMembers(etcd, context);
  // A member does not serve while it writes its database.
  const down = await unhealthyAmong(etcd, members, context);
  if (down.length > 0) {
    const message = `etcd's history cannot be dropped while ${down.join(", ")} cannot serve`;
    throw new KkError({ code: "cluster-not-ready", message, remedy: "Bring it back, and run the command again." });
  }
  for (const { name, clientURLs: [url = ""] = [] } of members) {
    const member = { ...etcd, url };
    context.log?.(`compacting and defragmenting etcd on ${name}`);
    // A member that says this revision is compacted already has still waited for its own part in that.
    await call(member, "kv/compaction", { revision: header.revision, physical: true }, context, SLOW_CALL_MS).catch(
      (caught: unknown) => {
        if (!messageOf(caught).includes("required revision has been compacted")) throw caught;
      },
    );
    await call(member, "maintenance/defragment", {}, context, SLOW_CALL_MS);
  }
}

/** Calls etcd through its JSON gateway, so that the node needs no etcdctl. */
async function call<Reply>(
  etcd: EtcdAccess,
  method: string,
  body: object,
  context: ReadContext,
  timeoutMs?: number,
): Promise<Reply> {
  const request = { method: "POST", path: `/v3/${method}`, body, timeoutMs };
  const { status, text } = await requestJson(await accessTo(etcd, context), request, context.signal);
  if (status === 200) return JSON.parse(text) as Reply;
  const remedy = "See etcd's log in /var/log/pods.";
  throw new KkError({ code: "cluster-not-ready", message: `etcd answered ${method} with ${status}: ${text}`, remedy });
}

async function accessTo({ url, caFile, certFile, keyFile }: EtcdAccess, { host }: ReadContext): Promise<Access> {
  const [caPem = "", certificatePem = "", keyPem = ""] = await Promise.all(
    [caFile, certFile, keyFile].map((path) => host.readText(path)),
  );
  return { server: url, caPem, certificatePem, keyPem };
}

/**
 * Gives a member's paths. All are in the data folder, often a disk of its own, so that a restore only has to rename.
 */
export function dataPaths(dataDir: string): Record<"member" | "kept" | "staging", string> {
  return {
    member: `${dataDir}/member`,
    kept: `${dataDir}/member.before-restore`,
    staging: `${dataDir}/kkctl-restore`,
  };
}

/** Removes a member's data. Whatever else the folder holds is not etcd's. */
export async function removeData(host: Host, dataDir: string): Promise<void> {
  for (const path of Object.values(dataPaths(dataDir))) await host.removeTree(path);
}
