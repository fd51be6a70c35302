import { randomBytes } from "node:crypto";
import { KkError } from "../../../shared/errors.ts";
import type { K3sEnter, K3sInvite } from "../../../shared/gen/kkctl/v1/k3s_steps_pb.ts";
import {
  K3S_AGENT_TOKEN_FILE,
  K3S_AGENT_UNIT,
  K3S_DATA,
  K3S_ENTRY_FILE,
  K3S_RECORDS,
  K3S_SERVER_UNIT,
  K3S_TOKEN_FILE,
} from "../../../shared/k3s.ts";
import { flushDisks } from "../../host/mounts.ts";
import { runJob, trySystemctl } from "../../system/systemd.ts";
import { removeClusterNetwork } from "../kubernetes/network-cleanup.ts";
import { clearNode } from "../kubernetes/reset.ts";
import { type ActContext, type Action, required } from "../resource.ts";
import { k3sTeardown } from "./leave.ts";
import { readState, SERVER_TOKEN, writeState } from "./node.ts";

/** The names of an invitation's outputs. */
const TOKENS = { own: "k3s.token", ofAgents: "k3s.agent-token" } as const;

/** The action that hands a joining node its tokens. */
export const k3sInvite: Action<K3sInvite> = {
  guard: async ({ server }) => ({ summary: `hand over the ${server ? "servers'" : "agents'"} token` }),

  async run({ server }, { host, output }) {
    const token = (await host.readText(SERVER_TOKEN))?.trim() ?? "";
    const secret = (await host.readText(K3S_AGENT_TOKEN_FILE))?.trim();
    // This part is the hash of the cluster's CA, by which a joining node knows that it has the right server.
    const caPart = /^K10[0-9a-f]{64}::/.exec(token)?.[0];
    if (!caPart || !secret) {
      const message = `${caPart ? K3S_AGENT_TOKEN_FILE : SERVER_TOKEN} holds no token`;
      throw new KkError({ code: "cluster-not-ready", message, remedy: "Copy it from another server." });
    }
    // The servers' token gives an administrator's rights, so workers never see it.
    output(TOKENS.own, server ? token : `${caPart}node:${secret}`);
    if (server) output(TOKENS.ofAgents, secret);
  },
};

/** The action that starts a k3s cluster or joins one. */
export const k3sEnter: Action<K3sEnter> = {
  async guard({ first }, { host }) {
    const state = await readState(host);
    if (state === "foreign") {
      const message = `the host has the data of another k3s cluster in ${K3S_DATA}`;
      throw new KkError({ code: "change-refused", message, remedy: "Run k3s's uninstall script there." });
    }
    return state === "joined" ? undefined : { summary: first ? "start a k3s cluster" : "join the k3s cluster" };
  },

  async run(spec, context) {
    const { host } = context;
    if ((await readState(host)) === "entering") {
      context.log("clearing an attempt that stopped half-way");
      await clearNode(k3sTeardown(required(spec.reset, "what to reset"), context), context);
      await removeClusterNetwork(context, spec.reset?.network);
    }
    await host.makePrivateFolder(K3S_RECORDS);
    await writeState(host, "entering");
    await writeTokens(spec, context);
    await host.write(K3S_ENTRY_FILE, spec.config, { mode: 0o600 });
    const unit = spec.server ? K3S_SERVER_UNIT : K3S_AGENT_UNIT;
    try {
      await runJob("start", unit, context, spec.timeoutSeconds * 1000);
    } catch (caught) {
      // An agent would go on trying, and join at a time when nobody expects it. A server may count towards the quorum.
      if (!spec.server)
        await trySystemctl(["stop", "--no-block", unit], { host, signal: new AbortController().signal });
      throw caught;
    }
    await flushDisks(host);
    await writeState(host, "joined");
  },
};

async function writeTokens({ server, first }: K3sEnter, { host, inputs }: ActContext): Promise<void> {
  const write = (path: string, name: string): Promise<void> => {
    const token = first ? randomBytes(32).toString("hex") : required(inputs[name], "a token");
    return host.write(path, `${token}\n`, { mode: 0o600 });
  };
  await write(K3S_TOKEN_FILE, TOKENS.own);
  if (server) await write(K3S_AGENT_TOKEN_FILE, TOKENS.ofAgents);
}
