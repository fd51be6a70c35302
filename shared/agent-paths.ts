import { AGENT_FOLDER } from "./agent-release.ts";
import type { Step } from "./gen/kkctl/v1/step_pb.ts";

export const STATE_FOLDER = "/var/lib/kkctl";
export const AGENT_UNIT = "kk-agent.service";

/** Where the agent's program and state are, whether kkctl or a package installed it. */
const AGENT_PATHS = [STATE_FOLDER, AGENT_FOLDER, "/usr/lib/kk-agent", "/usr/bin/kk-agent", "/etc/default/kk-agent"];

const UNIT_FOLDER = String.raw`^(?:/etc|/run|/lib|/usr/lib|/usr/local/lib)/systemd/system(?:\.\w+)?`;
const UNIT_FILE = new RegExp(String.raw`${UNIT_FOLDER}/(?:[^/]+/)?kk-agent\.service$`);
/** The drop-ins that apply to the agent: its own, those for its prefix, and those for all services. */
const DROP_IN = new RegExp(String.raw`${UNIT_FOLDER}/(?:kk-agent\.|kk-\.|)service\.d/[^/]+\.conf$`);
/** Lines that cannot keep the agent from starting or from working, whatever their values are. */
const HARMLESS = [
  /^([#;].*|\[\w+\]|)$/,
  /^(Description|Documentation|CPUWeight|IOWeight|OOMScoreAdjust|TimeoutStopSec|TimeoutStopFailureMode|LogLevelMax|LogRateLimit\w+|\w+Accounting)\s*=/,
  /^Environment\s*=(\s*"?(KKCTL_LOG_LEVEL=(debug|info|warn|error)|(https?_proxy|no_proxy|HTTPS?_PROXY|NO_PROXY|TZ)=[^\s"]*)"?)+$/,
];

/** Why a step could leave the node without an agent, if it could. `path` is where a file's write would land. */
export function harmToAgent(
  { kind }: Step,
  path = pathOf(kind),
  folder = AGENT_FOLDER,
): { message: string; remedy: string } | undefined {
  if (kind.case === "service" && [AGENT_UNIT, "kk-agent"].includes(kind.value.unit)) {
    if (kind.value.enabled && kind.value.running !== false) return undefined;
    const remedy = "Remove this entry. `kkctl agent uninstall` removes an agent.";
    return { message: "the plan would stop or disable kkctl's own agent", remedy };
  }
  if (path === undefined) return undefined;
  if (UNIT_FILE.test(path) || [...AGENT_PATHS, folder].some((own) => `${path}/`.startsWith(`${own}/`))) {
    return { message: `${path} belongs to kkctl's own agent`, remedy: "Remove this entry, or choose another path." };
  }
  const line = DROP_IN.test(path) ? linesOf(kind).find((one) => !HARMLESS.some((shape) => shape.test(one))) : undefined;
  if (line === undefined) return undefined;
  return {
    message: `${path} applies to kkctl's own agent, and \`${line.replace(/=.*/, "=")}\` could keep that from starting`,
    remedy: "Take that setting out, or make the change on the node by hand, where you can see the agent come back.",
  };
}

function pathOf(kind: Step["kind"]): string | undefined {
  return kind.case === "file" || kind.case === "block" ? kind.value.path : undefined;
}

function linesOf(kind: Step["kind"]): string[] {
  const body = kind.case === "file" ? kind.value.body : undefined;
  const whole = body?.case === "content" ? Buffer.from(body.value).toString() : "its content";
  return (kind.case === "block" ? kind.value.content : whole).split("\n").map((line) => line.trim());
}
