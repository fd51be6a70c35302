import { STATE_FOLDER } from "../../../shared/agent-paths.ts";
import { problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { NetworkRecord } from "../../../shared/gen/kkctl/v1/network_steps_pb.ts";
import { parseObject } from "../../../shared/json.ts";
import type { Host, ReadHost } from "../../host/host.ts";
import type { Action } from "../resource.ts";

/** It is on the node, so that a check which is owed outlasts a crash or a change of coordinator. */
export const NETWORK_RECORD_FILE = `${STATE_FOLDER}/network-check.json`;

/** What the node's network checks have shown. Without `proven`, a check is owed. */
interface Outcome {
  readonly proven?: string;
  readonly failure?: { readonly message: string; readonly remedy: string };
}

/** The action that notes which network the node has proven. */
export const networkRecord: Action<NetworkRecord> = {
  readOnly: true,
  guard: async ({ proven }) => ({
    summary: `note that the network ${proven ? "needs no further" : "awaits its"} check`,
  }),
  run: async ({ proven }, { host }) =>
    recordOutcome(host, proven ? { proven } : { failure: (await readOutcome(host)).failure }),
};

export function recordOutcome(host: Host, outcome: Outcome): Promise<void> {
  return host.write(NETWORK_RECORD_FILE, JSON.stringify(outcome));
}

export async function networkCheckFacts(host: ReadHost): Promise<{ networkProven?: string; networkFailure?: Problem }> {
  const { proven, failure } = await readOutcome(host);
  const networkFailure =
    failure &&
    problem({ ...failure, code: "pod-network-failed", message: `at the last network check, ${failure.message}` });
  return { networkProven: proven, networkFailure };
}

async function readOutcome(host: ReadHost): Promise<Outcome> {
  return parseObject((await host.readText(NETWORK_RECORD_FILE)) ?? "");
}
