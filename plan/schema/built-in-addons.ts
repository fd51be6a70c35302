import * as z from "zod";
import { parseImageRef } from "../../shared/registry/reference.ts";
import { parseCidr } from "../../shared/values/cidr.ts";
import { parseIp } from "../../shared/values/host.ts";
import { parseVersion } from "../../shared/values/version.ts";
import { duration, matching, parsed, passThrough, text } from "./fields.ts";

export const multus = z
  .strictObject({
    enabled: z.boolean().default(true),
    version: parsed(parseVersion).optional().describe("A release of Multus 4. The default is one that kkctl pins."),
  })
  .optional()
  .describe("Multus, which gives pods further interfaces beside the plugin's.");

export const metricsServer = z
  .strictObject({
    enabled: z.boolean().default(true),
    version: parsed(parseVersion).optional().describe("The default is the newest that fits the version of Kubernetes."),
    verifyKubelets: z
      .boolean()
      .optional()
      .describe("Whether it checks kubelets' certificates. The default is to do so where the cluster's CA signs them."),
  })
  .optional()
  .describe("metrics-server, which `kubectl top` and autoscalers ask.");

const objectName = matching(
  /^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$/,
  "a name for a Kubernetes object",
  "Use lower-case letters, digits, dots and dashes.",
);
const netID = z.int().min(0).optional();
const address = parsed(parseIp);

const hybridnetSubnet = z.strictObject({
  name: objectName,
  netID: netID.describe("Its VLAN, if that is not its network's."),
  cidr: parsed(parseCidr),
  gateway: address.optional(),
  start: address.optional().describe("The first address for pods."),
  end: address.optional().describe("The last address for pods."),
  reservedIPs: z.array(address).default([]).describe("Addresses that only a pod which asks for them gets."),
  excludeIPs: z.array(address).default([]).describe("Addresses that no pod gets."),
});

const hybridnetNetwork = z.strictObject({
  name: objectName,
  type: z.enum(["Overlay", "Underlay", "GlobalBGP"]),
  mode: z.enum(["VXLAN", "VLAN", "BGP", "GlobalBGP"]).optional(),
  netID: netID.describe("Its VXLAN identifier, VLAN or AS number."),
  nodeSelector: z.record(z.string(), z.string()).default({}).describe("The labels of an underlay network's nodes."),
  subnets: z.array(hybridnetSubnet).default([]),
});
export type HybridnetNetwork = z.output<typeof hybridnetNetwork>;

export const hybridnet = z
  .strictObject({
    init: z.boolean().default(true).describe("Whether there is an overlay network named `init`, for `podCIDR`."),
    networks: z.array(hybridnetNetwork).default([]).describe("Further networks."),
  })
  .optional()
  .describe("For `plugin: hybridnet`.");

export const kubesphere = z
  .strictObject({
    version: parsed(parseVersion).describe("A release from v3.2.1 to v3.4.1, or v4.1.2 or v4.1.3."),
    configuration: passThrough.describe("For KubeSphere 3: the `spec` of its ClusterConfiguration."),
    values: passThrough.describe("For KubeSphere 4: merged over the values that kkctl gives its chart."),
    adminPassword: text.optional().describe("The first password of the user `admin`. The default is a published one."),
    jwtSecret: text.optional().describe("Signs its tokens. A member cluster needs its host cluster's."),
    images: z
      .array(parsed(parseImageRef))
      .default([])
      .describe("Further images to list and bundle, such as those of extensions or of pipelines' agents."),
    timeout: duration.prefault("30m").describe("How long it may take to become ready."),
  })
  .optional()
  .describe("KubeSphere, a console for the cluster.");
export type KubeSphereSpec = NonNullable<z.output<typeof kubesphere>>;
