import { randomUUID } from "node:crypto";
import { holds, reportedAt } from "../../../shared/containerd/expected.ts";
import { type Setting, type Table, valueAt } from "../../../shared/containerd/tables.ts";
import { formatToml, parseToml } from "../../../shared/containerd/toml.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Host } from "../../host/host.ts";
import type { ReadContext } from "../resource.ts";
import type { Installed } from "./facts.ts";
import type { ConfigFiles } from "./imports.ts";

const DUMP_TIMEOUT_MS = 60_000;

/** The last answer, as every look for drift asks the same. */
const dumps = new WeakMap<Host, { readonly question: string; readonly dump: Table }>();

/** Has the installed containerd load the files without starting, and refuses a planned setting that it would drop. */
export async function refuseIgnored(
  installed: Installed,
  files: ConfigFiles,
  expected: readonly Setting[],
  context: ReadContext,
): Promise<void> {
  const dump = await dumpOf(installed, files, context);
  // Settings for a plugin that this build lacks may be meant for other nodes.
  const ignored = expected
    .filter(({ path }) => path[0] !== "plugins" || valueAt(dump, path.slice(0, 2)) !== undefined)
    .filter(({ path, value }) => !holds(reportedAt(dump, path), value))
    .map(({ path }) => path);
  if (ignored.length === 0) return;
  const name = `containerd ${installed.version}`;
  const logins = ignored.filter((path) => path[3] === "configs").map((path) => path[4]);
  if (logins.length > 0) {
    throw new KkError({
      code: "host-unsupported",
      message: `${name} takes no logins from its configuration, and the plan has one for ${logins.join(", ")}`,
      remedy: "Name an earlier release in `containerd.version`, or use a mirror that needs no login.",
    });
  }
  throw new KkError({
    code: "host-unsupported",
    message: `${name} would ignore ${ignored.map((path) => path.join(".")).join(", ")}`,
    remedy: "Take that out of `containerd.config`, or spell it as `containerd config default` on the node does.",
  });
}

async function dumpOf(installed: Installed, { main, imports }: ConfigFiles, context: ReadContext): Promise<Table> {
  const { host, signal } = context;
  const text = formatToml({ ...main.config, imports: imports.map(({ path }) => path) });
  const question = [
    installed.binary,
    installed.version,
    text,
    ...imports.map(({ config }) => formatToml(config)),
  ].join();
  const known = dumps.get(host);
  if (known?.question === question) return known.dump;

  // Not a pipe: containerd reads the file twice if it has a key that it does not know.
  const scratch = `/run/kkctl-containerd-${randomUUID()}.toml`;
  await host.write(scratch, text, { mode: 0o600 });
  const { exitCode, stdout, stderr } = await host
    .tryRun([installed.binary, "--config", scratch, "config", "dump"], { signal, timeoutMs: DUMP_TIMEOUT_MS })
    .finally(() => host.remove(scratch));
  if (exitCode !== 0) {
    const reason = stderr.trim().split("\n").at(-1)?.replaceAll(scratch, main.path);
    const paths = [main, ...imports].map(({ path }) => path).join(", ");
    throw new KkError({
      code: "host-unsupported",
      message: `containerd ${installed.version} cannot read its configuration with the plan in it: ${reason}`,
      remedy: `Mend that setting in \`containerd.config\`, or on the node in ${paths}.`,
    });
  }
  const dump = parseToml(stdout, "the output of `containerd config dump`");
  dumps.set(host, { question, dump });
  return dump;
}
