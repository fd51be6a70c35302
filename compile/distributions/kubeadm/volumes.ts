import { posix } from "node:path";
import type { POD_SECTIONS } from "../../../plan/model/cluster.ts";
import type { KubernetesSpec } from "../../../plan/schema/kubernetes.ts";
import { digestOf } from "../../../shared/blobs/digest.ts";
import { isTable } from "../../../shared/containerd/tables.ts";
import { KUBERNETES_FOLDER, PKI } from "../../../shared/kubeadm.ts";
import { atLeast } from "../../../shared/values/version.ts";
import { flagsOf } from "./hardening.ts";

type Section = (typeof POD_SECTIONS)[number];

/** kubeadm's HostPathMount. */
interface Volume {
  readonly name: string;
  readonly hostPath: string;
  readonly mountPath: string;
  readonly readOnly?: boolean;
  readonly pathType?: string;
}

/** Flags that name a path which the pod writes to. */
const WRITTEN = ["audit-log-path", "log-file", "log-dir", "cert-dir", "flex-volume-plugin-dir"];
/**
 * Folders that are never mounted: that would hide the image's own files, or show the pod far more than a flag names.
 */
const SHARED_FOLDER =
  /^\/(|s?bin|lib|run|tmp|root|home(\/[^/]+)?|etc(\/(kubernetes(\/pki)?|kkctl|ssl|pki))?|usr(\/local)?(\/[^/]+)?|var(\/(lib|run|tmp))?)$/;

/** The paths on the node that flags name. */
export function flagPaths(flags: Readonly<Record<string, string>>): { flag: string; path: string }[] {
  return Object.entries(flags)
    .filter(([flag]) => !/prefix|issuer|audiences|client-id|claim|regex|pattern/.test(flag))
    .flatMap(([flag, value]) => {
      // As in `CERTIFICATE,KEY:NAME,NAME`.
      const paths = flag === "tls-sni-cert-key" ? (value.split(":")[0] ?? "").split(",") : [value];
      return paths
        .filter((path) => path.startsWith("/") && !/^\/(dev|proc)\//.test(path))
        .map((path) => ({ flag, path: posix.resolve(path) }));
    });
}

export function isWithin(path: string, folder: string): boolean {
  return `${path}/`.startsWith(folder.replace(/\/?$/, "/"));
}

/** The plan's own volumes for a pod, and one for each path that its flags name and that it could not see. */
export function extraVolumesOf(kubernetes: KubernetesSpec, section: Section): Volume[] {
  const { extraVolumes } = kubernetes[section];
  const passed: unknown = kubernetes.kubeadm.clusterConfiguration[section];
  const given: Volume[] = [
    ...(isTable(passed) && Array.isArray(passed.extraVolumes) ? passed.extraVolumes : []),
    ...extraVolumes.map(({ hostPath, mountPath = hostPath, name = nameFor(mountPath), ...rest }) => ({
      name,
      hostPath,
      mountPath,
      ...rest,
    })),
  ];
  const needed = flagPaths(flagsOf(kubernetes, section))
    .filter(({ path }) => !given.some((volume) => isWithin(path, String(volume?.mountPath))))
    .filter(({ flag, path }) => !kubeadmMounts(kubernetes, section, flag).some((mount) => isWithin(path, mount)))
    .map(({ flag, path }) => volumeFor(flag, path))
    // A folder that one flag reads from and another writes to is mounted once, for writing.
    .sort((a, b) => Number(a.readOnly) - Number(b.readOnly));
  const distinct = needed.filter((volume, index) => needed.findIndex(({ name }) => name === volume.name) === index);
  return [...given, ...distinct.sort((a, b) => (a.mountPath < b.mountPath ? -1 : 1))];
}

/**
 * The volume for a path in a flag. It is the path's folder where possible, since a mounted file stays the old one when
 * it is replaced, and cannot be rotated.
 */
function volumeFor(flag: string, path: string): Volume {
  const readOnly = !WRITTEN.includes(flag);
  const folder = flag.endsWith("-dir") ? path : posix.dirname(path);
  const [mountPath, pathType] =
    folder === path || !SHARED_FOLDER.test(folder)
      ? [folder, "DirectoryOrCreate"]
      : [path, readOnly ? (flag.endsWith("-endpoint") ? "Socket" : "File") : "FileOrCreate"];
  return { name: nameFor(mountPath), hostPath: mountPath, mountPath, readOnly, pathType };
}

function kubeadmMounts({ version }: KubernetesSpec, section: Section, flag: string): string[] {
  if (section === "scheduler") return [`${KUBERNETES_FOLDER}/scheduler.conf`];
  if (flag === "flex-volume-plugin-dir") return ["/"]; // kubeadm mounts whatever this one names
  return [
    ...[PKI, "/etc/ssl/certs", "/etc/ca-certificates", "/usr/share/ca-certificates"],
    "/usr/local/share/ca-certificates",
    ...(atLeast(version, 1, 31) ? ["/etc/pki/ca-trust", "/etc/pki/tls/certs"] : ["/etc/pki"]),
    ...(section === "controllerManager" ? [`${KUBERNETES_FOLDER}/controller-manager.conf`] : []),
  ];
}

function nameFor(mountPath: string): string {
  return `kkctl-${digestOf(mountPath).slice(-10)}`;
}
