import { setTimeout as sleep } from "node:timers/promises";
import { KkError, messageOf } from "../../../shared/errors.ts";
import type { HarborReady, RegistryCheck } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import type { HttpResponse } from "../../../shared/http/http-client.ts";
import { HARBOR, HARBOR_ADMIN } from "../../../shared/own-registry.ts";
import { poll } from "../../../shared/poll.ts";
import type { ReadContext } from "../../host/host.ts";
import { runDocker } from "../../system/docker.ts";
import { askOwnRegistry } from "../registry-check/client.ts";
import { type ActContext, type Resource, required } from "../resource.ts";

const WAIT_MS = 300_000;
const POLL_MS = 1000;
/** After anyone's wrong password, Harbor refuses the right one too for 1.5 s. */
const LOCK_MS = 2000;
const MOST_ANSWER_BYTES = 65_536;

interface State {
  /** Why Harbor is not healthy. */
  readonly fault?: string;
  readonly takesLogin: boolean;
  readonly isRecorded: boolean;
}

interface HealthAnswer {
  readonly components: readonly { readonly name: string; readonly status: string; readonly error?: string }[];
}

/** The resource for a Harbor whose parts are all healthy, and whose administrator has the plan's password. */
export const harborReady: Resource<HarborReady, State> = {
  async observe(spec, context) {
    const access = required(spec.access, "Harbor's address");
    const fault = await faultOf(access, context);
    const isRecorded = (await context.host.readText(releaseFile(spec))) === `${spec.data?.version}\n`;
    return { fault, isRecorded, takesLogin: fault === undefined && (await takesLogin(access, context)) };
  },

  compare(_, { fault, takesLogin: takes, isRecorded }) {
    if (fault !== undefined || !isRecorded) return { summary: "bring Harbor up" };
    return takes ? undefined : { summary: `give Harbor's ${HARBOR_ADMIN} the plan's password` };
  },

  async apply(spec, _, context) {
    const { host, signal } = context;
    const access = required(spec.access, "Harbor's address");
    const compose = [
      "--config",
      HARBOR.dockerConfig,
      "compose",
      "--project-name",
      HARBOR.project,
      "--project-directory",
      HARBOR.folder,
    ];
    // Someone may have stopped one of its containers, which the unit does not notice.
    await runDocker([...compose, "up", "--detach", "--no-recreate"], host, { signal });
    await awaitHealth(access, context);
    await host.write(releaseFile(spec), `${spec.data?.version}\n`);
    if (await takesLogin(access, context)) return;
    await forgetPassword(context);
    await context.restartIfRequested(HARBOR.unit);
    await awaitHealth(access, context);
  },

  // harbor.yml is about to be put back, and its password counts again from the restart that follows.
  async revert(_, { takesLogin: took }, context) {
    // With no database to reach, the password has not been changed either.
    if (!took) await forgetPassword(context).catch((caught: unknown) => context.log(messageOf(caught)));
  },

  unmanage: async () => {},
};

function releaseFile({ data }: HarborReady): string {
  return `${required(data, "Harbor's folder").folder}/${HARBOR.releaseFile}`;
}

/** Harbor takes the password of harbor.yml only if it starts with none. Its API would want the old one, which may be lost. */
async function forgetPassword({ host, signal, requestRestart }: ActContext): Promise<void> {
  await requestRestart(HARBOR.unit);
  const psql = ["psql", "--username=postgres", "--dbname=registry", "--command"];
  const statement = "UPDATE harbor_user SET salt = '' WHERE user_id = 1";
  await runDocker(["exec", "harbor-db", ...psql, statement], host, { signal });
}

async function awaitHealth(access: RegistryCheck, context: ReadContext): Promise<void> {
  for await (const { isLast } of poll({ intervalMs: POLL_MS, timeoutMs: WAIT_MS, signal: context.signal })) {
    const fault = await faultOf(access, context);
    if (fault === undefined) return;
    if (!isLast) continue;
    throw new KkError({
      code: "unhealthy",
      message: `Harbor is not healthy: ${fault}`,
      remedy: `See its logs in /var/log/harbor on the node. \`systemctl restart ${HARBOR.unit}\` starts all its parts anew.`,
    });
  }
}

function faultOf(access: RegistryCheck, context: ReadContext): Promise<string | undefined> {
  const read = async (response: HttpResponse): Promise<string | undefined> => {
    if (response.status !== 200) throw await response.failure();
    const { components }: HealthAnswer = JSON.parse((await response.bytes(MOST_ANSWER_BYTES)).toString());
    const faulty = components.filter(({ status }) => status !== "healthy");
    return faulty.map(({ name, error }) => `${name}: ${error}`).join("; ") || undefined;
  };
  return askOwnRegistry(access, { path: "/api/v2.0/health", withLogin: false }, read, context).catch(messageOf);
}

async function takesLogin(access: RegistryCheck, context: ReadContext): Promise<boolean> {
  const request = { path: "/api/v2.0/users/current", withLogin: true };
  const attempt = (): Promise<boolean> =>
    askOwnRegistry(access, request, async ({ status }) => status === 200, context);
  return (await attempt()) || sleep(LOCK_MS, undefined, { signal: context.signal }).then(attempt);
}
