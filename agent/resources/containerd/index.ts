import { expectedSettings } from "../../../shared/containerd/expected.ts";
import { ASSUMED_RELEASE, CONTAINERD_UNIT } from "../../../shared/containerd/names.ts";
import { parseToml } from "../../../shared/containerd/toml.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Containerd } from "../../../shared/gen/kkctl/v1/runtime_steps_pb.ts";
import { parseVersion } from "../../../shared/values/version.ts";
import { criReady } from "../../cri/client.ts";
import type { ActContext, Difference, Resource } from "../resource.ts";
import { systemctl } from "../service/systemd.ts";
import { readImports } from "./imports.ts";
import { type ContainerdState, observeContainerd } from "./observe.ts";
import { confirmRunning } from "./running.ts";
import { readUnit, requireSafeRestart } from "./unit.ts";

/** containerd takes stock of every container before CRI answers. */
const READY_WAIT_MS = 120_000;

export const containerd: Resource<Containerd, ContainerdState> = {
  observe: observeContainerd,

  compare(_spec: Containerd, state: ContainerdState): Difference | undefined {
    if (state.refusal) throw new KkError(state.refusal);
    const { path, text, rewrite, mode, wantedMode, carried, serving, stale, active } = state;
    const parts = [
      rewrite && `${text === undefined ? "create" : "update"} ${path}${rewrite.diff ? "" : " (credentials)"}`,
      !rewrite && mode !== wantedMode && `make ${path} readable by root alone`,
      carried.length > 0 && `keep the node's own settings in ${carried.map((item) => item.path).join(", ")}`,
      !rewrite && !serving && `${active ? "restart" : "start"} containerd, which ${stale ?? `is not serving ${path}`}`,
    ].filter(Boolean);
    if (parts.length === 0) return undefined;
    const restarts = active && needsRestart(state) ? [CONTAINERD_UNIT] : [];
    return { summary: parts.join("; "), diff: rewrite?.diff, restarts };
  },

  withoutSecrets: (state: ContainerdState): ContainerdState => ({ ...state, rewrite: undefined, carried: [] }),

  async apply(spec: Containerd, state: ContainerdState, context: ActContext): Promise<void> {
    const { files, host, signal } = context;
    const { path, rewrite, text = "", mode, wantedMode } = state;
    if (needsRestart(state)) {
      await host.run(["systemctl", "daemon-reload"], { signal });
      requireSafeRestart(await readUnit(host));
      await context.requestRestart(CONTAINERD_UNIT);
    }
    for (const item of state.carried) {
      await ("text" in item ? files.write(item.path, item.text) : files.symlink(item.target, item.path));
    }
    if (rewrite || mode !== wantedMode) {
      // With no mode given, the file keeps its ACL.
      await files.write(path, rewrite?.text ?? text, mode === wantedMode ? {} : { mode: wantedMode });
    }
    try {
      await context.restartIfRequested(CONTAINERD_UNIT);
      await systemctl("start", CONTAINERD_UNIT, context);
      await criReady({ signal, waitMs: READY_WAIT_MS });
      await confirmEffect(spec, state, context);
    } catch (caught) {
      if (rewrite && state.active && !signal.aborted) await fallBack(state, context);
      throw caught;
    }
  },

  async revert(_spec: Containerd, before: ContainerdState, context: ActContext): Promise<void> {
    const unit = await readUnit(context.host);
    if (!unit.killMode) return;
    if (!before.active) return systemctl("stop", CONTAINERD_UNIT, context);
    if (!unit.active) return systemctl("start", CONTAINERD_UNIT, context);
    // At once, while any drop-in that spares its containers is still there.
    await context.requestRestart(CONTAINERD_UNIT);
    await context.restartIfRequested(CONTAINERD_UNIT);
  },
};

function needsRestart({ rewrite, serving }: ContainerdState): boolean {
  return rewrite !== undefined || !serving;
}

async function confirmEffect(spec: Containerd, state: ContainerdState, context: ActContext): Promise<void> {
  const { path, rewrite, text = "", release = ASSUMED_RELEASE } = state;
  const main = { path, config: parseToml(rewrite?.text ?? text, path) };
  const expected = expectedSettings(spec, main.config, parseVersion(release));
  context.remember(await confirmRunning({ main, imports: await readImports(context.host, main) }, expected, context));
}

/** Whatever the run does about the failure, the node keeps the runtime that it had. */
async function fallBack({ path, text, mode }: ContainerdState, context: ActContext): Promise<void> {
  await (text === undefined ? context.files.remove(path) : context.files.write(path, text, { mode }));
  try {
    await systemctl("restart", CONTAINERD_UNIT, context);
    context.log(`put the previous ${path} back`);
  } catch {
    context.log(`put the previous ${path} back, but containerd does not start with that either`);
  }
}
