import { drawsOf } from "./script.ts";

export const NODES = ["n1", "n2", "n3"];
const DISTURBANCES = ["cancel", "kill the agent", "kill the coordinator", "kill kkctl"];

/**
 * A plan whose file holds `tag`. Its check refuses a tag that starts with `bad`, and its hook one that starts with
 * `worse`. The hooks leave marks, by which a test can tell what really ran.
 */
export function specOf({ tag, onFailure = "rollback", maxFailures = 0, batch = 1, restarts = false }) {
  const unit = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=cp /etc/model.conf /var/model/served\n";
  const after = "! grep -q ^worse /etc/model.conf && test ! -e /var/model/hook-fails";
  return {
    files: [
      { path: "/etc/model.conf", content: `${tag}\n`, restart: restarts ? ["model"] : [] },
      ...(restarts ? [{ path: "/etc/systemd/system/model.service", content: unit }] : []),
    ],
    services: restarts ? ["model"] : [],
    hooks: {
      before: [{ name: "leave", run: "touch /var/model/touched /var/model/away; sleep 0.05" }],
      after: [{ name: "return", run: `cat /etc/model.conf >>/var/model/seen; ${after} && rm -f /var/model/away` }],
    },
    checks: [{ name: "sound", run: "! grep -q ^bad /etc/model.conf && test ! -e /var/model/sick" }],
    rollout: { canary: 1, batch, onFailure, maxFailures, healthTimeout: "1s" },
  };
}

export const isBad = (tag) => /^(bad|worse)/.test(tag);

/** What one host really has. */
export async function stateOf(host) {
  const script = `cd /var/model; cat /etc/model.conf; echo $(ls); echo $(cat seen)
    test ! -e /etc/systemd/system/model.service || cat served || echo none; rm -f touched; : >seen`;
  const [tag, marks, seen = "", served = tag] = (await host.output(script)).split("\n");
  const has = (mark) => marks.split(" ").includes(mark);
  const isSound = !isBad(tag) && !has("sick") && !has("away");
  return {
    name: host.name,
    tag,
    isSound,
    well: isSound && served === tag,
    touched: has("touched"),
    seen: seen.split(" "),
  };
}

/** The operator's actions that a seed decides. */
export function actionsOf(seed: number, count = 6) {
  const below = drawsOf(seed);
  const pick = (list) => list[below(list.length)];
  const restarts = below(5) === 0;
  const disturbance = () =>
    below(4) === 0 ? { what: pick(DISTURBANCES), node: pick(NODES), afterMs: below(500) } : undefined;
  const actions = [];
  let last;
  while (actions.length < count) {
    const kind = pick(["good", "good", "bad", "bad", "retry", "retry", "retry", "rollback", "edit", "mark", "mark"]);
    if (kind === "good" || kind === "bad") {
      const tag = `${kind === "good" ? kind : pick(["bad", "worse"])}-${seed}-${actions.length}`;
      last = { tag, restarts, onFailure: pick(["halt", "rollback"]), maxFailures: below(2), batch: 1 + below(2) };
      actions.push({
        kind: "apply",
        plan: last,
        limit: below(4) === 0 ? pick(NODES) : undefined,
        disturbance: disturbance(),
      });
    } else if (kind === "retry" && last) {
      actions.push({
        kind: "apply",
        plan: last,
        ...(below(8) === 0 ? { takeOver: true } : { disturbance: disturbance() }),
      });
    } else if (kind === "rollback") {
      last = undefined;
      actions.push({ kind, disturbance: disturbance() });
    } else if (kind === "edit") {
      actions.push({ kind: "by hand", node: pick(NODES), script: "echo edited >/etc/model.conf" });
    } else if (kind === "mark") {
      const mark = `/var/model/${pick(["sick", "hook-fails"])}`;
      actions.push({ kind: "by hand", node: pick(NODES), script: `rm ${mark} 2>/dev/null || touch ${mark}` });
    }
  }
  return actions;
}

/** The same actions, with one of the later releases' commands among them. */
export function withLaterCommands(seed: number) {
  const below = drawsOf(seed + 1_000_000);
  const pick = (list) => list[below(list.length)];
  const actions = actionsOf(seed);
  const limit = below(3) === 0 ? pick(NODES) : undefined;
  const disturbance =
    below(3) === 0 ? { what: pick(DISTURBANCES), node: pick(NODES), afterMs: below(2500) } : undefined;
  const later = [
    () => {
      const patch = { kind: "patch", limit, reboots: below(3) === 0 };
      return [{ ...patch, update: { isHarmful: below(2) === 0 }, disturbance }, patch];
    },
    () => [{ kind: "reboot", limit, reboots: true, disturbance }],
    () => {
      const plan = { tag: `good-${seed}-reviewed`, onFailure: pick(["halt", "rollback"]) };
      return [{ kind: "review", plan, edits: below(2) === 0 ? pick(NODES) : undefined, disturbance }];
    },
    () => [{ kind: "exec", limit }],
  ];
  return actions.toSpliced(below(actions.length + 1), 0, ...later[seed % later.length]());
}
