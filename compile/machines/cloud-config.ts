import { gunzipSync } from "node:zlib";
import { LineCounter, parseDocument, visit } from "yaml";
import * as z from "zod";
import { formatField } from "../../plan/mistakes.ts";
import { absolutePath, parsed } from "../../plan/schema/fields.ts";
import { KkError, problem } from "../../shared/errors.ts";
import { parseHost } from "../../shared/values/host.ts";
import { diskSetup, fsSetup } from "./disks.ts";
import { flag, list, optional } from "./module-fields.ts";
import { mounts } from "./mounts.ts";
import { users } from "./users.ts";

/** What a template in bootstrap data may ask of its host. */
export interface InstanceData {
  readonly hostname: string;
  readonly address: string;
  readonly instanceId: string;
  readonly providerId: string;
}

const JINJA_HEADER = /^## *template: *jinja\r?\n/;
const JINJA = /\{%-? *raw *-?%\}([\s\S]*?)\{%-? *endraw *-?%\}|\{\{([\s\S]*?)\}\}|\{%[\s\S]*?%\}|\{#[\s\S]*?#\}/g;
const MOST_FILE_BYTES = 16 * 1024 * 1024;

const VARIABLES: Readonly<Record<string, keyof InstanceData>> = {
  hostname: "hostname",
  local_hostname: "hostname",
  local_ipv4: "address",
  instance_id: "instanceId",
  provider_id: "providerId",
};

const file = z.strictObject({
  path: absolutePath,
  content: z.string().default(""),
  encoding: z.enum(["base64", "gzip", "gzip+base64"]).optional(),
  owner: z
    .string()
    .regex(/^[\w.-]+(:[\w.-]+)?$/)
    .default("root:root"),
  permissions: z
    .string()
    .regex(/^(0o?)?[0-7]{3,4}$/)
    .default("0644"),
  append: flag.default(false),
});
export type WrittenFile = z.output<typeof file>;

/** The modules that Cluster API's kubeadm provider writes. */
const cloudConfig = z.strictObject({
  bootcmd: list(z.string()),
  write_files: list(file),
  ntp: optional(z.strictObject({ enabled: flag.default(true), servers: list(parsed(parseHost)) })),
  disk_setup: diskSetup,
  fs_setup: fsSetup,
  mounts,
  users,
  runcmd: list(z.string()),
});
export type CloudConfig = z.output<typeof cloudConfig>;

/** Reads a machine's bootstrap data for one host. Its messages quote no value, as any may be a secret. */
export function readCloudConfig(data: string, instance: InstanceData): CloudConfig {
  const text = JINJA_HEADER.test(data) ? rendered(data.replace(JINJA_HEADER, ""), instance) : data;
  if (!/^#cloud-config\s/.test(text)) {
    const found = text.trimStart().startsWith("{") ? "is Ignition's" : "does not start with #cloud-config";
    throw badBootstrapData(found, "Use the kubeadm bootstrap provider, with `format: cloud-config`.");
  }
  const { data: config, error } = cloudConfig.safeParse(valuesIn(text));
  if (config) return config;
  throw new KkError(error.issues.flatMap(faultsOf).map((fault) => problem({ code: "bootstrap-refused", ...fault })));
}

export function contentOf({ path, content, encoding }: WrittenFile): Buffer {
  const bytes = Buffer.from(content, encoding?.includes("base64") ? "base64" : "utf8");
  if (!encoding?.includes("gzip")) return bytes;
  try {
    return gunzipSync(bytes, { maxOutputLength: MOST_FILE_BYTES });
  } catch {
    throw badBootstrapData(`has a content for ${path} that gzip cannot unpack`, "Encode it as gzip+base64.");
  }
}

export function badBootstrapData(fault: string, remedy: string): KkError {
  return new KkError({ code: "bootstrap-refused", message: `the bootstrap data ${fault}`, remedy });
}

/** Every value is text, as it was in the KubeadmConfig. YAML would take `no` for false and `10:10` for 610. */
function valuesIn(text: string): unknown {
  const lineCounter = new LineCounter();
  const document = parseDocument(text, { schema: "failsafe", lineCounter });
  const refuse = (offset: number, code: string): never => {
    const remedy = "Look in the KubeadmConfig for a value that needs quotes. The provider writes most as they are.";
    throw badBootstrapData(
      `is not YAML at line ${lineCounter.linePos(offset).line} after its header (${code})`,
      remedy,
    );
  };
  // A value that starts with "!" is only warned of, and would be lost.
  for (const { pos, code } of [...document.errors, ...document.warnings]) refuse(pos[0], code);
  visit(document, {
    Alias: (_, alias) => void (alias.resolve(document) ?? refuse(alias.range?.[0] ?? 0, "BAD_ALIAS")),
  });
  return document.toJS();
}

function faultsOf(issue: z.core.$ZodIssue): { message: string; remedy: string }[] {
  const path = issue.path.map((key) => (typeof key === "number" ? key : String(key)));
  if (issue.code !== "unrecognized_keys") {
    const field = `the bootstrap data's ${formatField(path) || "document"}`;
    const remedy: unknown = issue.code === "custom" && issue.params?.moduleRemedy;
    // Other issues' own words may quote the value.
    if (typeof remedy === "string") return [{ message: `${field} ${issue.message}`, remedy }];
    return [{ message: `${field} is not one that kkctl can use`, remedy: "Mend it in the KubeadmConfig's template." }];
  }
  return issue.keys.map((key) => ({
    message:
      path.length === 0
        ? `the bootstrap data has the module ${key}, which kkctl does not run`
        : `the bootstrap data has ${formatField([...path, key])}, which kkctl does not know`,
    remedy: "Take it out. The cluster's settings can install packages and write files.",
  }));
}

/** Fills in the variables that cloud-init would get from a cloud. Jinja's other features are refused. */
function rendered(template: string, instance: InstanceData): string {
  return template.replace(JINJA, (whole, raw: string | undefined, expression: string = "", offset: number) => {
    if (raw !== undefined) return raw;
    if (whole.startsWith("{#")) return "";
    const dotted = expression.trim().replace(/\[["']([\w-]+)["']\]/g, ".$1");
    const name = dotted.replace(/^(ds\.meta_data|v1)\./, "").replaceAll("-", "_");
    const variable = Object.hasOwn(VARIABLES, name) ? VARIABLES[name] : undefined;
    if (variable) return instance[variable];
    const known = Object.keys(VARIABLES).map((one) => `ds.meta_data.${one}`);
    // Other text in braces may be a part of a secret.
    const asked = /^(ds|v1)\.[\w.-]{1,60}/.exec(dotted)?.[0];
    const line = template.slice(0, offset).split("\n").length;
    throw badBootstrapData(
      `has a template${asked ? ` with ${asked}` : ""} at line ${line} after its header, which kkctl does not fill in`,
      `Use one of ${known.join(", ")}. Put other text in braces between {% raw %} and {% endraw %}.`,
    );
  });
}
