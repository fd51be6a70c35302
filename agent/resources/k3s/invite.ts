import { KkError } from "../../../shared/errors.ts";
import type { K3sInvite } from "../../../shared/gen/kkctl/v1/k3s_steps_pb.ts";
import { K3S_AGENT_TOKEN_FILE } from "../../../shared/k3s.ts";
import type { Action } from "../resource.ts";
import { SERVER_TOKEN } from "./state.ts";

/** The names of an invitation's outputs. */
export const TOKENS = { own: "k3s.token", ofAgents: "k3s.agent-token" } as const;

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
