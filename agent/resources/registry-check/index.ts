import { KkError, messageOf } from "../../../shared/errors.ts";
import type { RegistryCheck } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import type { HttpResponse } from "../../../shared/http/http-client.ts";
import { poll } from "../../../shared/poll.ts";
import type { ActContext, Action, Difference } from "../resource.ts";
import { askOwnRegistry } from "./client.ts";

const WAIT_MS = 30_000;
const POLL_MS = 250;

/** The check that the plan's own registry answers on this node, and takes its login. */
export const registryCheck: Action<RegistryCheck> = {
  readOnly: true,

  async guard(): Promise<Difference> {
    return { summary: "log in to the registry" };
  },

  async run(spec: RegistryCheck, context: ActContext): Promise<void> {
    const accept = async (response: HttpResponse): Promise<undefined> => {
      if (response.status !== 200) throw await response.failure();
    };
    for await (const { isLast } of poll({ intervalMs: POLL_MS, timeoutMs: WAIT_MS, signal: context.signal })) {
      const failure = await askOwnRegistry(spec, { path: "/v2/", withLogin: true }, accept, context).catch(messageOf);
      if (failure === undefined) return;
      if (!isLast) continue;
      throw new KkError({
        code: "unhealthy",
        message: `the registry does not take its login: ${failure}`,
        remedy: `See \`journalctl -u kkctl-registry -u kkctl-harbor\` on the node, and check that nothing else has port ${spec.port}.`,
      });
    }
  },
};
