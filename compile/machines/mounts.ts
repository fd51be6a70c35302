import { posix } from "node:path";
import * as z from "zod";
import { STATE_FOLDER } from "../../shared/agent-paths.ts";
import { CONTAINERD_UNIT } from "../../shared/containerd/names.ts";
import { KUBELET_UNIT } from "../../shared/kubeadm.ts";
import { DEVICE_FUNCTIONS } from "./disks.ts";
import { line, list, optional, refusal } from "./module-fields.ts";
import type { SetupPart } from "./setup-script.ts";

// cloud-init's `mounts`.

/** A cloud-init on the host would remove lines that had its own mark. */
const MARK = "comment=kkctl-machine";
/** With `nofail` a boot does not wait for the mount, so those who write to it must. */
const ORDER = [CONTAINERD_UNIT, KUBELET_UNIT].map((unit) => `x-systemd.before=${unit}`);
const DEFAULT_OPTIONS = ["defaults", "nofail", "_netdev", ...ORDER].join(",");
const CLOUD_ALIAS = /^(ami|root|swap|(ephemeral|ebs)[^:]*)$/;
const SHORT_NAME = /^(x?[shv]d[a-z]\d*|sr\d+)$/;
/** What the host has been given by the time that the mounts are made. */
const IN_USE = [STATE_FOLDER, "/etc/systemd", "/run/systemd", "/usr/local/bin", "/opt/cni/bin"];

const FSTAB_FIELDS = ["source", "folder", "type", "options", "dump", "pass"];

const word = z.string().regex(/^\S+$/);
const number = z.string().regex(/^\d+$/);

const mount = list(optional(line))
  .refine(
    ({ length }) => length <= FSTAB_FIELDS.length,
    refusal("has more than six fields", "Write the fields of a line of fstab."),
  )
  .transform((fields): unknown => Object.fromEntries(FSTAB_FIELDS.map((name, index) => [name, fields[index]])))
  .pipe(
    z.object({
      source: z
        .string()
        .refine(
          (source) => !CLOUD_ALIAS.test(source),
          refusal("is a cloud's name for a disk", "Name the disk by its path, or with LABEL=."),
        )
        .optional(),
      folder: z
        .string()
        .transform((folder) => (folder.startsWith("/") ? posix.resolve(folder) : folder))
        .refine(
          (folder) => !IN_USE.some((path) => covers(folder, path)),
          refusal("would hide files that the node runs on", "Mount it on the host before the host joins the pool."),
        )
        .optional(),
      type: word.default("auto"),
      options: word.optional(),
      dump: number.default("0"),
      pass: number.default("2"),
    }),
  )
  .refine(
    ({ source, folder }) => source !== undefined || folder === undefined,
    refusal("is empty", "Name what to mount.", "source"),
  )
  .refine(
    ({ folder = "/", type }) => type === "swap" || folder.startsWith("/"),
    refusal("is not an absolute path", 'Start it with "/".', "folder"),
  );

export const mounts = list(mount);

/** `mount -a` would also mount what the host's own fstab has, and a release could not tell that from the machine's. */
const FUNCTIONS = String.raw`${DEVICE_FUNCTIONS}
find_source() {
  settle
  source=$1
  case $1 in /dev/*)
    part=$(partition_of "$1" 1)
    [ -e "$1" ] || part=$(partition_of "$(echo "$1" | sed 's/\.[0-9]*$//')" "$(echo "$1" | sed 's/.*\.//')")
    [ -z "$part" ] || source=$part ;;
  esac
  device=$(resolved "$source")
}
resolved() { realpath -e "$(findfs "$1" 2>/dev/null)" 2>/dev/null || printf '%s\n' "$1"; }
add_to_fstab() {
  undo 'sed -i --follow-symlinks "/,$1[[:space:]]/d" /etc/fstab; systemctl daemon-reload' ${MARK}
  [ -z "$(tail -c 1 /etc/fstab 2>/dev/null)" ] || echo >>/etc/fstab
  printf '%s\t%s\n' "$(printf %s "$source" | sed 's/\\/\\134/g; s/ /\\040/g; s/\t/\\011/g')" "$1" >>/etc/fstab
  systemctl daemon-reload
}
add_swap() (
  when=$3
  find_source "$1"
  findmnt --fstab --source "$source" >/dev/null || add_to_fstab "$2"
  if [ "$when" = never ] || swapon --show=NAME --noheadings | grep -qxF "$device"; then exit 0; fi
  [ "$when" = always ] || [ -e "$device" ] || exit 0
  undo 'swapoff "$1" 2>/dev/null || true' "$source"
  swapon "$source"
)
add_mount() (
  when=$3 folder=$4 unit=$5
  find_source "$1"
  make_folder "$folder"
  listed=$(findmnt --fstab -fno SOURCE --mountpoint "$folder") || true
  mounted=$(findmnt -no SOURCE --mountpoint "$folder" | tail -n 1)
  [ -z "$listed" ] || [ "$(resolved "$listed")" = "$device" ] || fail "mounts: /etc/fstab has $listed for $folder"
  [ -z "$mounted" ] || [ "$source" -ef "$folder" ] || [ "$(resolved "$mounted")" = "$device" ] ||
    fail "mounts: $mounted is mounted on $folder"
  [ -n "$listed" ] || add_to_fstab "$2"
  [ -z "$mounted" ] && [ "$when" != never ] || exit 0
  if [ -n "$unit" ]; then undo 'systemctl try-restart "$1"' "$unit"; fi
  undo '! mountpoint -q "$1" || umount "$1" 2>/dev/null || umount --lazy "$1"' "$folder"
  mount --target "$folder" || true
  mountpoint -q "$folder" || [ "$when" = possible ] || fail "mounts: $source could not be mounted on $folder"
  if [ -n "$unit" ]; then systemctl try-restart "$unit"; fi
)`;

/** The runtime is already running, so a mount over `runtimeData` has to restart it. */
export function mounting(entries: z.output<typeof mounts>, runtimeData: string): SetupPart {
  const calls = entries.flatMap(({ source, folder, type, options, dump, pass }, index) => {
    // An entry with no folder cancels those before it for the same device.
    const isCancelled = entries.slice(index).some((later) => later.source === source && later.folder === undefined);
    if (source === undefined || folder === undefined || isCancelled) return [];
    const device = SHORT_NAME.test(source) ? `/dev/${source}` : source;
    const fields = [escaped(folder), type, `${options ?? DEFAULT_OPTIONS},${MARK}`, dump, pass].join("\t");
    const given = options?.split(",") ?? [];
    const when = given.includes("noauto") ? "never" : given.includes("nofail") ? "possible" : "always";
    if (type === "swap") return [["add_swap", device, fields, when]];
    return [["add_mount", device, fields, when, folder, covers(folder, runtimeData) ? CONTAINERD_UNIT : ""]];
  });
  return { functions: FUNCTIONS, calls };
}

function covers(folder: string, path: string): boolean {
  return folder === "/" || `${path}/`.startsWith(`${folder}/`);
}

function escaped(field: string): string {
  return field.replace(/[ \t\\]/g, (character) => `\\${character.charCodeAt(0).toString(8).padStart(3, "0")}`);
}
