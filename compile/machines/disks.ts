import * as z from "zod";
import { flag, line, list, optional, refusal } from "./module-fields.ts";
import type { SetupPart } from "./setup-script.ts";

// cloud-init's `disk_setup` and `fs_setup`. Neither is undone: the next machine finds what it asks for, and keeps it.

const LINUX = "83";
const BASIC_DATA = "EBD0A0A2-B9E5-4433-87C0-68B6B72699C7";
const BIOS_BOOT = "21686148-6449-6e6f-744e-656564454649";
/** The types that the provider writes as MBR's codes, by sfdisk's spelling of those. */
const GPT_TYPES: Readonly<Record<string, string>> = {
  [LINUX]: "0FC63DAF-8483-4772-8E79-3D69D8477DE4",
  "82": "0657FD6D-A4AB-43C4-84E5-0933C84B4F4F",
  fd: "A19D880F-05FC-4D3B-A006-743F0F84911E",
  "8e": "E6D6D379-F507-44C2-A23C-238F2A3DF928",
  c: BASIC_DATA,
  "7": BASIC_DATA,
};
const MOST_MBR_PARTITIONS = 4;

const NOT_A_DEVICE = refusal(
  "is not a path in /dev",
  "Name the disk by its path. A cloud's aliases mean nothing here.",
);
const isDevice = (name: string): boolean => /^\/dev\/\S+$/.test(name);

const percentage = z
  .string()
  .regex(/^([1-9]\d?|100)$/)
  .transform(Number);
const partitionType = z
  .union([z.guid(), z.string().regex(/^[0-9a-f]{1,2}$/i)])
  .transform((type) => (type.length > 2 ? type : Number.parseInt(type, 16).toString(16)));
const partition = z.union([percentage.transform((size) => [size] as const), z.tuple([percentage, partitionType])]);

const disk = z
  .strictObject({
    table_type: z.enum(["mbr", "gpt"]).default("mbr"),
    layout: z.union([flag, z.array(partition)]).default(false),
    overwrite: flag.default(false),
  })
  .transform(({ table_type: table, layout, overwrite }) => {
    const partitions = layout === true ? [[100] as const] : layout || [];
    const sizes = partitions.map(([size]) => size);
    return { table, overwrite, sizes, types: partitions.map((one) => one[1]), takesAnyLayout: layout === true };
  })
  .refine(
    ({ table, sizes }) => table === "gpt" || sizes.length <= MOST_MBR_PARTITIONS,
    refusal("has more than four partitions", "Set `tableType: gpt`.", "layout"),
  )
  .refine(
    ({ sizes }) => sizes.slice(0, -1).reduce((sum, size) => sum + size, 0) < 100,
    refusal("leaves no room for its last partition", "Lower the percentages.", "layout"),
  )
  .refine(
    ({ table, types }) => types.every((type = LINUX) => typeIn(table, type) !== undefined),
    refusal(
      "has a type that its table cannot hold",
      "Use a GUID only with gpt, and LinuxExtended only with mbr.",
      "layout",
    ),
  );

export const diskSetup = optional(
  z.record(z.string(), disk).refine((disks) => Object.keys(disks).every(isDevice), {
    ...NOT_A_DEVICE,
    error: `has a device that ${NOT_A_DEVICE.error}`,
  }),
).transform((disks) => disks ?? {});

export const fsSetup = list(
  z
    .strictObject({
      device: z.string().refine(isDevice, NOT_A_DEVICE),
      filesystem: z.string().regex(/^\w+$/),
      label: optional(line).transform((label = "") => (label === "None" ? "" : label)),
      partition: z
        .string()
        .toLowerCase()
        .refine(
          (choice) => /^(auto|any|none|[1-9]\d*)$/.test(choice),
          refusal("names no partition", "Write auto, any, none or a number."),
        )
        .default("any"),
      overwrite: flag.default(false),
      replace_fs: optional(z.string().regex(/^\w+$/)),
      extra_opts: list(line),
    })
    .refine(
      ({ replace_fs, overwrite }) => replace_fs === undefined || overwrite,
      refusal("would destroy a file system", "Set `overwrite: true` too, or take replaceFS out.", "replace_fs"),
    ),
);

export const DEVICE_FUNCTIONS = `
settle() { udevadm settle 2>/dev/null || true; }
partition_of() (
  disk=$(basename "$(realpath -m "$1")")
  for path in "$1$2" "$1"p"$2" "$1-part$2" "/dev/$disk$2" "/dev/$disk"p"$2"; do
    if [ -b "$path" ] && [ "$(cat "/sys/block/$disk/$(basename "$(realpath "$path")")/partition" 2>/dev/null)" = "$2" ]
    then echo "$path"; break; fi
  done
)`;

/** A probe that fails ends the script, as it must not pass for an empty device. */
const PROBES = `${DEVICE_FUNCTIONS}
find_device() { settle; [ -b "$1" ] || fail "the host has no block device $1"; device=$(realpath "$1"); }
probe() { blkid -p -o value -s "$2" "$1" || [ $? = 2 ] || fail "cannot tell what $1 holds"; }
has_children() { [ "$(lsblk -nro NAME "$1" | wc -l)" != 1 ]; }
is_blank() { signatures=$(wipefs --no-act "$1") || exit; [ -z "$signatures" ] && ! has_children "$1"; }`;

/** As under cloud-init, a disk whose partitions are those asked for is left alone even with `overwrite`. */
const PARTITION = String.raw`${PROBES}
partition_disk() (
  name=$1 table=$2 overwrite=$3 wanted=$4; shift 4
  find_device "$name"
  [ "$(lsblk -dnro TYPE "$device")" != part ] || fail "disk_setup: $name is a partition, and not a disk"
  types=$(sfdisk --dump "$device" 2>/dev/null | sed -n 's/^\/.*, type= *\([^,]*\).*/\1/p' | paste -sd ' ')
  if echo "$types" | grep -Eqix "$wanted"; then exit 0; fi
  wipe=always
  if [ "$overwrite" = false ]; then
    wipe=never held=$(probe "$device" TYPE)
    if [ -n "$types$held" ] || has_children "$device"; then
      echo "disk_setup: $name holds data, and is left as it is"; exit 0
    fi
  fi
  bytes=$(blockdev --getsize64 "$device")
  while [ $# -gt 0 ]; do
    if [ $# = 2 ]; then echo "type=$2"; else echo "size=$((bytes / 100 * $1 / 1048576))MiB, type=$2"; fi
    shift 2
  done | sfdisk --quiet --label "$table" --wipe always --wipe-partitions "$wipe" "$device"
  settle
)`;

/** cloud-init would format a named partition, or a whole device, over whatever else it holds. */
const FORMAT = `${PROBES}
choose_device() {
  candidates=$(lsblk -nrpo NAME "$device")
  for target in $candidates; do
    held=$(probe "$target" TYPE)
    named=$(probe "$target" LABEL)
    if [ "$choice" = any ] && [ -n "$held" ] && [ "$held" = "$replaced" ]; then return; fi
    if [ "$held" = "$type" ] && { [ "$choice" = any ] || [ "$named" = "$label" ]; }; then exit 0; fi
  done
  for target in $(lsblk -nrpo NAME,TYPE,PARTTYPE "$device" | awk '$2 == "part" && $3 != "${BIOS_BOOT}" { print $1 }'); do
    if is_blank "$target"; then return; fi
  done
  target=$device
  [ "$(lsblk -dnro TYPE "$device")" != part ] && is_blank "$device" ||
    fail "fs_setup: $name has no such $type file system, and no empty place for one"
}
make_file_system() (
  name=$1 choice=$2 type=$3 label=$4 overwrite=$5 replaced=$6; shift 6
  find_device "$name"
  case $choice in
    auto | any) choose_device ;;
    *)
      target=$device
      [ "$choice" = none ] || target=$(partition_of "$device" "$choice")
      [ -n "$target" ] || fail "fs_setup: $name has no partition $choice"
      if [ "$overwrite" = false ] && ! is_blank "$target"; then
        [ "$(probe "$target" TYPE) $(probe "$target" LABEL)" != "$type $label" ] || exit 0
        fail "fs_setup: $target holds other data, and overwrite is not set"
      fi ;;
  esac
  # This refuses a device that is in use.
  wipefs --quiet --all "$target"
  "$@" "$target" </dev/null
  settle
)`;

export function partitioning(disks: z.output<typeof diskSetup>): SetupPart {
  const calls = Object.entries(disks)
    .filter(([, { sizes }]) => sizes.length > 0)
    .map(([device, { table, overwrite, sizes, types, takesAnyLayout }]) => {
      const wanted = takesAnyLayout ? ".+" : types.map((type) => (type ? typeIn(table, type) : "[^ ]+")).join(" ");
      const partitions = sizes.flatMap((size, index) => [`${size}`, typeIn(table, types[index] ?? LINUX) ?? ""]);
      return ["partition_disk", device, table === "mbr" ? "dos" : table, `${overwrite}`, wanted, ...partitions];
    });
  return { programs: ["sfdisk", "blkid"], functions: PARTITION, calls };
}

export function formatting(fileSystems: z.output<typeof fsSetup>): SetupPart {
  const calls = fileSystems.map(({ device, partition, filesystem, label, overwrite, replace_fs = "", extra_opts }) => {
    const isFat = ["vfat", "fat", "msdos"].includes(filesystem);
    const naming = label === "" ? [] : [isFat ? "-n" : "-L", label];
    const command = [makerOf(filesystem), ...naming, ...forceFlagsOf(filesystem), ...extra_opts];
    const type = isFat ? "vfat" : filesystem;
    return ["make_file_system", device, partition, type, label, `${overwrite}`, replace_fs, ...command];
  });
  const programs = ["blkid", "wipefs", ...fileSystems.map(({ filesystem }) => makerOf(filesystem))];
  return { programs, functions: FORMAT, calls };
}

function typeIn(table: "mbr" | "gpt", type: string): string | undefined {
  const isGuid = type.length > 2;
  if (table === "mbr") return isGuid ? undefined : type;
  return isGuid ? type : GPT_TYPES[type];
}

function makerOf(filesystem: string): string {
  return filesystem === "swap" ? "mkswap" : `mkfs.${filesystem}`;
}

/** Without these, some makers refuse a whole disk. */
function forceFlagsOf(filesystem: string): string[] {
  if (filesystem.startsWith("ext")) return ["-F"];
  return ["xfs", "btrfs", "reiserfs", "swap"].includes(filesystem) ? ["-f"] : [];
}
