import { KkError, messageOf } from "../../../shared/errors.ts";
import type { RegistryCheck } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import { OWN_REGISTRY } from "../../../shared/own-registry.ts";
import { poll } from "../../../shared/poll.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { ActContext, Action, Difference } from "../resource.ts";

const WAIT_MS = 30_000;
const POLL_MS = 250;

/** The check that the plan's own registry answers on this node, and takes its login. */
export const registryCheck: Action<RegistryCheck> = {
  readOnly: true,

  async guard(): Promise<Difference> {
    return { summary: "log in to the registry" };
  },

  async run(spec: RegistryCheck, { host, signal }: ActContext): Promise<void> {
    const { basicLogin, HttpClient } = await import("../../../shared/http/http-client.ts");
    const ca = spec.ca || (await host.readText(OWN_REGISTRY.ca));
    const http = new HttpClient({
      route: () => ({ address: "127.0.0.1", ca, skipVerify: spec.skipVerify }),
      stallMs: WAIT_MS,
    });
    const url = new URL(`${spec.plainHttp ? "http" : "https"}://${formatHostPort(spec)}/v2/`);
    const logIn = async (): Promise<void> => {
      const headers = { authorization: basicLogin(spec.username, spec.password) };
      const response = await http.send(url, { headers, signal });
      if (response.status !== 200) throw await response.failure();
      await response.discard();
    };
    try {
      for await (const { isLast } of poll({ intervalMs: POLL_MS, timeoutMs: WAIT_MS, signal })) {
        const failure = await logIn().then(() => undefined, messageOf);
        if (failure === undefined) return;
        if (!isLast) continue;
        throw new KkError({
          code: "unhealthy",
          message: `the registry does not take its login: ${failure}`,
          remedy: `See \`journalctl -u ${OWN_REGISTRY.unit}\` on the node, and check that nothing else has port ${spec.port}.`,
        });
      }
    } finally {
      await http.close();
    }
  },
};
