import * as z from "zod";
import { ARCHES } from "../../shared/values/arch.ts";
import { isDnsName, parseHost, parseIp } from "../../shared/values/host.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { matching, parsed, port, text } from "./fields.ts";

const role = z.enum(["control-plane", "worker", "etcd", "registry"]);

export const dnsName = parsed((name) => {
  if (isDnsName(name)) return name;
  throw new InvalidValue(`${JSON.stringify(name)} is not a valid name`, "Use lower-case letters, digits, - and dots.");
});

const LABEL_NAME = "[A-Za-z0-9]([\\w.-]{0,61}[A-Za-z0-9])?";
const LABEL_REMEDY = "Use up to 63 letters, digits, and - _ or . between them.";
const labelKey = matching(new RegExp(`^([a-z0-9.-]{1,253}/)?${LABEL_NAME}$`), "a label key", LABEL_REMEDY);
const labelValue = matching(new RegExp(`^(${LABEL_NAME})?$`), "a label value", LABEL_REMEDY);
const labels = z.record(labelKey, labelValue);

export const taint = z.strictObject({
  key: labelKey,
  value: labelValue.default(""),
  effect: z.enum(["NoSchedule", "PreferNoSchedule", "NoExecute"]),
});

const login = {
  user: z.string().min(1).optional().describe("Root, or a user who may sudo. The default is root."),
  port: port.optional().describe("The default is 22."),
  key: text.optional().describe("A private key. With no key and no password, ssh-agent and ~/.ssh are tried."),
  passphrase: text.optional().describe("The key's passphrase."),
  password: text.optional().describe("For the login, and for sudo."),
  hostKey: z.string().optional().describe("The host's `SHA256:` fingerprint. The default is the first one seen."),
};

export const ssh = z.strictObject({
  ...login,
  sudoPassword: text.optional().describe("If it is not `password`."),
  jump: z
    .strictObject({
      host: parsed(parseHost),
      ...login,
      user: z.string().min(1).optional().describe("The default is root. It needs no shell there."),
      key: text.optional().describe("A private key. With no key and no password, ssh-agent is tried."),
      password: text.optional(),
    })
    .optional()
    .describe("A bastion. The coordinator keeps its login, and reaches the agents through it too."),
});

export const node = z.strictObject({
  name: dnsName.describe("The Kubernetes node name. The host is not renamed."),
  address: parsed(parseHost).describe("Where kkctl reaches the node. `localhost` needs no SSH."),
  internalAddress: parsed(parseIp)
    .optional()
    .describe("The IP address that other nodes use. The default is `address`."),
  internalAddressV6: parsed(parseIp).optional().describe("The node's IPv6 address, in a dual-stack cluster."),
  roles: z.array(role).default([]).describe("A node with none gets only the host settings."),
  labels: labels.default({}).describe("Put on the Kubernetes node, and matched by `select`."),
  taints: z.array(taint).default([]),
  arch: z.enum(ARCHES).optional().describe("Detected if left out."),
  ssh: ssh.optional().describe("Overrides fields of `spec.ssh`."),
  agentPort: port.optional().describe("Overrides `spec.agent.port`."),
});
export type PlanNode = z.output<typeof node>;

export const selector = z
  .strictObject({
    nodes: z.array(dnsName).optional().describe("Any of these names."),
    roles: z.array(role).optional().describe("Any of these roles."),
    labels: labels.optional().describe("All of these labels."),
    os: z
      .union([z.string().transform((id) => [id]), z.array(z.string())])
      .optional()
      .describe("Any of these, matched against ID and ID_LIKE in os-release."),
  })
  .describe("Limits the entry to nodes that match every field given.");
export type Selector = z.output<typeof selector>;
