import { CONTAINERD_UNIT } from "../../../shared/containerd/names.ts";
import type { Host } from "../../host/host.ts";
import { parseUnit, showUnit } from "../../system/containerd.ts";

/** systemd writes a new id here at each start of the unit, and removes it when the unit stops. */
const INVOCATION = `/run/systemd/units/invocation:${CONTAINERD_UNIT}`;
/** It touches this at each reload. */
const RELOADED = "/run/systemd/systemd-units-load";
/** These change when the unit is enabled, disabled or masked, even with no reload. */
const ENABLEMENT = ["/etc/systemd/system", "/etc/systemd/system/multi-user.target.wants"];
/** File times are coarse: a file this young could change again and keep its time. */
const SETTLED_MS = 100;
const LONGEST_MS = 5 * 60_000;

const memos = new WeakMap<Host, { readonly stamp: string; readonly shown: string; readonly at: number }>();

/** What `showUnit` last said, if systemd's own files show that the same process still runs under the same unit. */
export async function unchangedUnit(host: Host): Promise<string | undefined> {
  const memo = memos.get(host);
  if (!memo || performance.now() - memo.at > LONGEST_MS || memo.stamp !== (await stampOf(host))) return undefined;
  return (await host.stat(`/proc/${parseUnit(memo.shown).pid}`)) ? memo.shown : undefined;
}

/** Like `showUnit`, but starts a program only if it must. */
export async function showUnitIfChanged(host: Host): Promise<string> {
  const unchanged = await unchangedUnit(host);
  if (unchanged !== undefined) return unchanged;
  memos.delete(host);
  const stamp = await stampOf(host);
  const shown = await showUnit(host);
  if (stamp !== undefined && parseUnit(shown).active) memos.set(host, { stamp, shown, at: performance.now() });
  return shown;
}

/** Undefined where those files cannot tell. */
async function stampOf(host: Host): Promise<string | undefined> {
  const invocation = await host.readLink(INVOCATION);
  const files = await Promise.all([RELOADED, ...ENABLEMENT].map((path) => host.stat(path)));
  const settled = files.every((file) => file && Math.abs(Date.now() - file.mtimeMs) > SETTLED_MS);
  return invocation && settled ? [invocation, ...files.map((file) => file?.mtimeMs)].join() : undefined;
}
