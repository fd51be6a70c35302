import * as z from "zod";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { absolutePath, duration, localPath, matching, parsed } from "./fields.ts";
import { selector } from "./nodes.ts";
import { time } from "./time.ts";

/** The name in the marker lines of a file with `block: true`. */
export const PLAN_BLOCK = "kkctl plan";

const select = selector.optional();

const unit = matching(/^\w[\w:.@-]*$/, "a systemd unit", "Write one such as chrony or backup.timer.").transform(
  (name) => (/\.(service|timer|socket|mount|target|path)$/.test(name) ? name : `${name}.service`),
);

const fileMode = parsed((mode) => {
  if (/^(0o?)?[0-7]{3,4}$/.test(mode)) return Number.parseInt(mode.replace("o", ""), 8);
  throw new InvalidValue(`"${mode}" is not a file mode`, 'Write it in octal, such as "0644".');
});

const account = matching(/^\w[\w.-]*\$?$/, "a user or group", "Give a name or a number.");

const file = z.strictObject({
  path: absolutePath.describe("On the node."),
  content: z.string().optional(),
  source: localPath.optional().describe("A file beside the plan, in place of `content`."),
  mode: fileMode.optional().describe("The default is 0644, or 0600 if the file is sensitive."),
  owner: account.optional(),
  group: account.optional(),
  block: z.boolean().default(false).describe("Keeps `content` as a marked block and leaves the rest of the file."),
  sensitive: z.boolean().default(false).describe("Keeps the content out of diffs and logs."),
  restart: z.array(unit).default([]).describe("Units to restart when the file changes."),
  select,
});

const packageName = matching(/^[A-Za-z0-9][\w.+:-]*$/, "a package name", "Give a version as {name, version}.");
const packageEntry = z.strictObject({
  name: packageName,
  version: matching(/^\d[\w.+:~^-]*$/, "a package version", "Write it as the package manager does.").optional(),
  select,
});

const service = z.strictObject({
  name: unit,
  enabled: z.boolean().default(true),
  running: z.boolean().default(true),
  select,
});

const command = z
  .union([
    z.array(z.string()).min(1),
    z
      .string()
      .min(1)
      .transform((script) => ["/bin/sh", "-c", script]),
  ])
  .describe("An argument vector, or a script for /bin/sh.");

const namedCommand = z.strictObject({
  name: matching(/^\w[\w .-]*$/, "a name", "Use letters, digits, spaces, and . _ or -."),
  run: command,
  timeout: duration.prefault("60s"),
  select,
});

const check = namedCommand.extend({
  inStatus: z.boolean().default(true).describe("Whether it also runs whenever `status` looks at the node."),
});

export const hook = namedCommand.extend({
  unless: command.optional().describe("The hook is passed over if this exits 0."),
  env: z.record(matching(/^[A-Za-z_]\w*$/, "a variable name", "Use letters, digits and _."), z.string()).default({}),
});

export const hostSettings = {
  packages: z
    .array(z.union([packageName.transform((name): z.output<typeof packageEntry> => ({ name })), packageEntry]))
    .default([]),
  sysctls: z
    .record(
      matching(/^[a-z]\w*(\.[\w/:@-]+)+$/, "a sysctl key", "Write one such as vm.max_map_count."),
      matching(/^[^\n\0]+$/, "a sysctl value", "Write it on one line."),
    )
    .default({})
    .describe("Set now and at every boot."),
  kernelModules: z
    .array(matching(/^\w[\w-]*$/, "a kernel module", "Write one such as nf_conntrack."))
    .default([])
    .describe("Loaded now and at every boot."),
  selinux: parsed((mode) => {
    if (mode.toLowerCase() === "permissive") return "permissive" as const;
    throw new InvalidValue(
      `kkctl does not make SELinux ${mode}`,
      "Write `permissive`, or leave the line out for each node to have its own mode.",
    );
  })
    .optional()
    .describe("`permissive` makes nodes that have SELinux so, now and at every boot."),
  firewall: z
    .enum(["open"])
    .optional()
    .describe(
      "`open` lets the traffic of the cluster and of the plan's own registry through firewalld or ufw, on the nodes where one is active.",
    ),
  time: time.optional().describe("The nodes' time servers and time zone."),
  files: z.array(file).default([]),
  services: z.array(z.union([unit.transform((name) => service.parse({ name })), service])).default([]),
  hooks: z
    .strictObject({ before: z.array(hook).default([]), after: z.array(hook).default([]) })
    .prefault({})
    .describe("Commands that run as root around a node's change. A node with nothing to change runs none."),
  checks: z.array(check).default([]).describe("Commands that must exit 0 for a node to count as healthy."),
};
