import { posix } from "node:path";
import { isTable, type Setting } from "../../../shared/containerd/tables.ts";

/** In these, zero stands for the kubelet's default. Elsewhere it is a value, as for `readOnlyPort`. */
const ZERO_IS_DEFAULT = [
  ...["port", "maxPods", "maxOpenFiles", "nodeLeaseDurationSeconds", "registryBurst", "eventBurst", "kubeAPIBurst"],
  "logging.flushFrequency",
];
const NANOSECONDS = { ns: 1, us: 1e3, µs: 1e3, ms: 1e6, s: 1e9, m: 60e9, h: 3600e9 };
const MULTIPLES = {
  ...{ "": 1, n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18 },
  ...{ Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40, Pi: 2 ** 50, Ei: 2 ** 60 },
};

/** Whether a value from /configz is what the kubelet makes of a setting in a file in `folder`. */
export function isInEffect({ path, value }: Setting, running: unknown, folder: string): boolean {
  const name = path.join(".");
  if (value === 0 && ZERO_IS_DEFAULT.includes(name)) return true;
  if (name === "podPidsLimit" && Number(value) < 0) return running === -1;
  return (typeof value === "string" && running === posix.resolve(folder, value)) || means(value, running);
}

function means(planned: unknown, running: unknown): boolean {
  // These ask for the default, whatever it is.
  if (planned === null || planned === "" || (typeof planned === "string" && /^0+[a-z]+$/.test(planned))) return true;
  if (Array.isArray(planned)) {
    if (planned.length === 0) return true;
    return (
      Array.isArray(running) && running.length === planned.length && planned.every((one, at) => means(one, running[at]))
    );
  }
  if (isTable(planned)) {
    return Object.entries(planned).every(([key, value]) => means(value, isTable(running) ? running[key] : undefined));
  }
  if (running === undefined) return !planned; // Go leaves out false and zero
  if (planned === running || (planned === "0" && duration(running) !== undefined)) return true;
  return [duration, quantity].some((parse) => isClose(parse(planned), parse(running)));
}

function isClose(one?: number, other?: number): boolean {
  return one !== undefined && other !== undefined && Math.abs(one - other) <= Math.abs(one) * 1e-12;
}

function duration(value: unknown): number | undefined {
  if (typeof value !== "string") return typeof value === "number" ? value : undefined;
  const parts = [...value.matchAll(/([\d.]+)(ns|us|µs|ms|s|m|h)/g)];
  if (parts.length === 0 || parts.map(([part]) => part).join("") !== value.replace(/^[+-]/, "")) return undefined;
  const sum = parts.reduce((total, [, count, unit]) => total + Number(count) * NANOSECONDS[unit as "s"], 0);
  return value.startsWith("-") ? -sum : sum;
}

function quantity(value: unknown): number | undefined {
  if (typeof value !== "string") return typeof value === "number" ? value : undefined;
  const [, count, suffix] = /^([+-]?[\d.]+(?:[eE][+-]?\d+)?)([KMGTPE]i|[numkMGTPE]?)$/.exec(value) ?? [];
  return count === undefined ? undefined : Number(count) * MULTIPLES[suffix as "k"];
}
