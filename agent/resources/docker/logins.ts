import { sameValue } from "../../../shared/containerd/tables.ts";
import { type Claim, formatSettings, parseSettings, settle } from "../../../shared/docker/json-settings.ts";
import { loginSettings } from "../../../shared/docker/logins.ts";
import type { DockerLogins } from "../../../shared/gen/kkctl/v1/docker_pb.ts";
import type { ActContext, Difference, ObserveContext, Resource } from "../resource.ts";

interface LoginsState {
  /** The file's mode, which is absent if there is no such file. */
  readonly mode?: number;
  /** Absent if the file is as it should be. */
  readonly rewrite?: { readonly text: string; readonly claims: readonly Claim[] };
}

type Observing = ObserveContext<DockerLogins, LoginsState>;

/** The resource for the plan's logins in a config.json, whose other logins and settings stay. */
export const dockerLogins: Resource<DockerLogins, LoginsState> = {
  filesOnly: true,
  observe,
  withoutSecrets: ({ mode }) => ({ mode }),

  compare({ path }: DockerLogins, { rewrite }: LoginsState): Difference | undefined {
    return rewrite && { summary: `put the plan's logins in ${path}` };
  },

  async apply({ path }: DockerLogins, { rewrite }: LoginsState, context: ActContext): Promise<void> {
    if (!rewrite) return;
    context.remember(rewrite.claims);
    await context.files.write(path, rewrite.text, { mode: 0o600 });
  },

  async unmanage(spec: DockerLogins, original: LoginsState, context: ActContext & Observing): Promise<void> {
    const { rewrite } = await observe({ ...spec, logins: [] }, context);
    if (!rewrite) return;
    const isLeftover = original.mode === undefined && rewrite.text === formatSettings({});
    await (isLeftover ? context.files.remove(spec.path) : context.files.write(spec.path, rewrite.text));
  },
};

async function observe(
  { path, logins, onlyIfPresent }: DockerLogins,
  { host, owned }: Observing,
): Promise<LoginsState> {
  const [text, file] = await Promise.all([host.readText(path), host.stat(path)]);
  if (!file && onlyIfPresent) return {};
  const current = parseSettings(text, path);
  const { settings, claims } = settle(current, loginSettings(logins, current), (owned?.memo ?? []) as Claim[]);
  const mode = file && file.mode & 0o777;
  const isExposed = claims.length > 0 && ((mode ?? 0) & 0o077) !== 0;
  if (sameValue(current, settings) && !isExposed) return { mode };
  return { mode, rewrite: { text: formatSettings(settings), claims } };
}
