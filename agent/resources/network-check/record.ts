import { STATE_FOLDER } from "../../../shared/agent-paths.ts";
import { problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { NetworkRecord } from "../../../shared/gen/kkctl/v1/network_steps_pb.ts";
import { parseObject } from "../../../shared/json.ts";
import type { Host, ReadHost } from "../../host/host.ts";
import type { Action } from "../resource.ts";

/** It is on the node, so that a check which is owed outlasts a crash or a change of coordinator. */
export const NETWORK_RECORD_FILE = `${STATE_FOLDER}/network-check.json`;

/** How the node's last network check ended. With neither field, it has not ended. */
interface Outcome {
  readonly proven?: string;
  readonly failure?: { readonly message: string; readonly remedy: string };
}

/** The action that notes which network the node has proven. */
export const networkRecord: Action<NetworkRecord> = {
  readOnly: true,
  guard: async ({ proven }) => ({ summary: `note that the network ${proven ? "has passed" : "awaits"} its check` }),
  run: ({ proven }, { host }) => recordOutcome(host, { proven }),
};

export function recordOutcome(host: Host, outcome: Outcome): Promise<void> {
  return host.write(NETWORK_RECORD_FILE, JSON.stringify(outcome));
}

export async function networkCheckFacts(host: ReadHost): Promise<{ networkProven?: string; networkFailure?: Problem }> {
  const { proven, failure }: Outcome = parseObject((await host.readText(NETWORK_RECORD_FILE)) ?? "");
  const networkFailure =
    failure &&
    problem({ ...failure, code: "pod-network-failed", message: `at the last network check, ${failure.message}` });
  return { networkProven: proven, networkFailure };
}
