import { posix } from "node:path";
import { leavesOf, type Table, valueAt } from "../../../shared/containerd/tables.ts";
import { KkError } from "../../../shared/errors.ts";
import type { RunningKubelet } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import type { ReadHost } from "../../host/host.ts";
import { parseFlags } from "../../system/kubernetes/formats.ts";
import { daemonReload, unitStatus } from "../../system/systemd.ts";
import { kubeletExitReason } from "../kubernetes/checks.ts";
import {
  describeMismatches,
  type Effect,
  type Finding,
  flagMismatches,
  type Mismatch,
  moveAside,
  NO_EFFECT,
  problemsOf,
  refuseBlocked,
  sentenceOf,
  verifyEffect,
  versionMismatches,
} from "../kubernetes/effect.ts";
import type { ActContext, ObserveContext, Resource } from "../resource.ts";
import { askForConfig, findKubelet, ignoredFields, type Kubelet } from "./process.ts";
import {
  configDropIns,
  type DropIn,
  environmentFiles,
  isInEffect,
  lastToSet,
  setsCommandLine,
  unitDropIns,
} from "./settings.ts";

const program = "kubelet";
const SEE_LOG = "See `journalctl -u kubelet` on the node.";
/** Where /configz cannot be asked, a kubelet this old is taken to have read its file. */
const READ_ITS_FILE_MS = 3000;
const CRASHES_THAT_MEAN_A_LOOP = 2;

type Context = ObserveContext<RunningKubelet, Effect>;

/**
 * The resource for what the kubelet's process uses, as opposed to its files. A stopped kubelet is its service's
 * concern.
 */
export const runningKubelet: Resource<RunningKubelet, Effect> = {
  observe: async (spec, context) => effectOf(spec, await findKubelet(context), context),

  compare(_, effect) {
    const difference = describeMismatches(effect);
    return difference && { ...difference, restarts: [KUBELET_UNIT] };
  },

  problems: problemsOf,

  async apply(spec, effect, context) {
    refuseBlocked(effect);
    // systemd keeps a drop-in that has been removed until it is told.
    await daemonReload(context);
    await context.requestRestart(KUBELET_UNIT);
    await context.restartIfRequested(KUBELET_UNIT);
    await proveKubelet(spec, context);
  },

  alwaysVerified: true,
  verify: proveKubelet,
};

function proveKubelet(spec: RunningKubelet, context: ActContext): Promise<void> {
  const began = Date.now();
  let restartsAtFirst: number | undefined;
  const look = async (): Promise<Effect> => {
    const kubelet = await findKubelet(context);
    const effect = await effectOf(spec, kubelet, context);
    const isYoung = !spec.kubeconfig && Date.now() - (kubelet?.startedUnixMs ?? 0) < READ_ITS_FILE_MS;
    if (kubelet && !isYoung && !effect.doubts.some(({ passing }) => passing)) return effect;
    const { restarts } = await unitStatus(KUBELET_UNIT, context);
    restartsAtFirst ??= restarts;
    // What overrides the plan says more than its effect does.
    if (restarts - restartsAtFirst >= CRASHES_THAT_MEAN_A_LOOP && effect.obstacles.length === 0) {
      const message = [`${KUBELET_UNIT} keeps exiting:`, ...(await kubeletExitReason(context, began))].join("\n");
      throw new KkError({ code: "service-failed", message, remedy: "Mend what it reports, then apply again." });
    }
    const doubts = effect.doubts.length > 0 ? effect.doubts : [notKnown("it has not finished starting")];
    return { ...effect, doubts: doubts.map((doubt) => ({ ...doubt, passing: true })) };
  };
  return verifyEffect(look, explain, context);
}

function explain(mismatch: Mismatch): Finding {
  if (mismatch.setting === "cgroupDriver") {
    const message = `${sentenceOf(mismatch)}: the kubelet takes it from containerd`;
    return { message, remedy: "Make it agree with containerd's SystemdCgroup, or take it out of the plan." };
  }
  return {
    message: sentenceOf(mismatch),
    remedy: `Check the setting against this version's documentation. ${SEE_LOG}`,
  };
}

function notKnown(reason: string, remedy = SEE_LOG): Finding {
  return { message: `the kubelet's configuration is not known: ${reason}`, remedy };
}

async function effectOf(spec: RunningKubelet, kubelet: Kubelet | undefined, context: Context): Promise<Effect> {
  const { host, owned } = context;
  // A drop-in that has just left the plan is about to be removed.
  const isForeign = ({ path }: DropIn<unknown>): boolean =>
    !spec.plannedDropIns.includes(path) && !owned?.spec.plannedDropIns.includes(path);
  const version = versionMismatches(program, kubelet?.version, spec.version);
  const dropIns = await unitDropIns(host);
  const commandLine = dropIns.findLast(setsCommandLine);
  if (commandLine && !isForeign(commandLine)) return { ...NO_EFFECT, mismatches: version };

  const settings = await settingsEffect(spec, kubelet, isForeign, context);
  const flags = kubelet ? argvMismatches(spec, kubelet) : [];
  const mismatches = [...version, ...flags, ...settings.mismatches];
  const overridden = commandLine && (!kubelet || mismatches.length > 0);
  const obstacles = [
    ...(overridden ? [await replacedCommandLine(commandLine.path, dropIns, mismatches, host)] : []),
    ...settings.obstacles,
    // The release that the plan upgrades to may know the fields that this one ignores.
    ...(kubelet && version.length === 0 ? await unknownFields(spec, kubelet, context) : []),
  ];
  return { mismatches, obstacles, doubts: settings.doubts };
}

function argvMismatches({ argv }: RunningKubelet, kubelet: Kubelet): Mismatch[] {
  const path = { program, setting: "program", running: kubelet.program, planned: argv[0] };
  return [
    ...(path.running === path.planned ? [] : [path]),
    ...flagMismatches(program, kubelet.flags, parseFlags(argv)),
  ];
}

async function settingsEffect(
  spec: RunningKubelet,
  kubelet: Kubelet | undefined,
  isForeign: (dropIn: DropIn<unknown>) => boolean,
  context: Context,
): Promise<Effect> {
  const [planned, flags] = [JSON.parse(spec.settingsJson) as Table, parseFlags(spec.argv)];
  const folder = posix.dirname(flags.config ?? "/");
  const dropIns = await configDropIns(flags["config-dir"], context.host);
  const ownDropIns = dropIns.filter(({ path }) => spec.plannedDropIns.includes(path));
  const failure =
    kubelet && spec.kubeconfig ? await askForConfig(kubelet, spec.kubeconfig, planned, context) : undefined;

  const [mismatches, obstacles]: [Mismatch[], Finding[]] = [[], []];
  for (const { path, value: given } of leavesOf(planned)) {
    const own = lastToSet(ownDropIns, path);
    const value = own ? (valueAt(own.content, path) ?? null) : given;
    const [setting, running] = [path.join("."), valueAt(kubelet?.config, path)];
    const mismatch = { program, setting, running: shown(running), planned: shown(value) };
    if (kubelet?.config && !isInEffect({ path, value }, running, folder)) mismatches.push(mismatch);

    const last = lastToSet(dropIns, path);
    const theirs = valueAt(last?.content, path);
    if (!last || !isForeign(last) || isInEffect({ path, value }, theirs, folder)) continue;
    obstacles.push({
      message: `${setting} is ${shown(value)} in the plan, but ${last.path} overrides it with ${shown(theirs ?? null)}`,
      remedy: `Take it out of that file, or run ${moveAside(last.path)} on the node. Then apply again.`,
    });
  }
  const remedy = "It answers once it has its certificate, the API server is up, and an apply has let nodes ask.";
  return {
    mismatches,
    obstacles,
    doubts: failure ? [{ ...notKnown(failure.reason, remedy), passing: failure.passing }] : [],
  };
}

function shown(value: unknown): string | undefined {
  return typeof value === "string" ? value : JSON.stringify(value);
}

async function replacedCommandLine(
  path: string,
  dropIns: readonly DropIn<string>[],
  mismatches: readonly Mismatch[],
  host: ReadHost,
): Promise<Finding> {
  const sources = [...dropIns, ...(await environmentFiles(dropIns, host))];
  const lines = mismatches.map((mismatch) => {
    const isFlag = mismatch.setting.startsWith("--") && mismatch.running !== undefined;
    const spellings = ["=", " "].map((sign) => `${mismatch.setting}${sign}${mismatch.running}`);
    const source = isFlag && sources.findLast(({ content }) => spellings.some((text) => content.includes(text)));
    return `${sentenceOf(mismatch)}${source ? ` (set in ${source.path})` : ""}`;
  });
  return {
    message: [`${path} replaces the command line that the plan gives the kubelet`, ...lines].join("\n"),
    remedy: `Run ${moveAside(path)} on the node, put the flags that you want in kubernetes.kubelet.extraArgs, and apply again.`,
  };
}

async function unknownFields(spec: RunningKubelet, kubelet: Kubelet, context: Context): Promise<Finding[]> {
  const planned: unknown = JSON.parse(spec.settingsJson);
  return (await ignoredFields(kubelet, context)).flatMap((field) => {
    const value = field.split(/[.[\]]+/).reduce((inner, key) => (inner as Table | undefined)?.[key], planned);
    if (value === undefined) return [];
    return {
      message: `${field} is ${shown(value)} in the plan, but the kubelet ${spec.version} has no such field and ignores it`,
      remedy: "Correct its name under kubernetes.kubelet.config, or take it out.",
    };
  });
}
