import * as z from "zod";
import { machineSettings } from "../plan/schema/machine-settings.ts";

// The provider's kinds. Their CRDs are generated from these schemas, and the API server holds objects to them.

export const secretReference = z.strictObject({
  secretKeyRef: z
    .strictObject({ name: z.string().min(1), key: z.string().min(1) })
    .describe("A key of a Secret in the same namespace."),
});

const hostSelector = z.strictObject({
  matchLabels: z.record(z.string(), z.string()).optional(),
  matchExpressions: z
    .array(
      z.strictObject({
        key: z.string(),
        operator: z.enum(["In", "NotIn", "Exists", "DoesNotExist"]),
        values: z.array(z.string()).optional(),
      }),
    )
    .optional(),
});
export type HostSelector = z.infer<typeof hostSelector>;

const condition = z.strictObject({
  type: z.string(),
  status: z.enum(["True", "False", "Unknown"]),
  reason: z.string(),
  message: z.string(),
  observedGeneration: z.int().optional(),
  lastTransitionTime: z.iso.datetime(),
});
export type Condition = z.infer<typeof condition>;

const commonStatus = {
  initialization: z.strictObject({ provisioned: z.boolean().optional() }).optional(),
  conditions: z.array(condition).max(32).optional(),
};

const clusterSpec = z.strictObject({
  controlPlaneEndpoint: z
    .strictObject({ host: z.string().min(1), port: z.int().min(1).max(65535) })
    .optional()
    .describe("Where the API servers answer. kkctl puts no balancer there. The default is the Cluster's own."),
  credentialsRef: z
    .strictObject({ name: z.string().min(1) })
    .describe("A Secret whose key `credentials` has an admin's credentials that are limited to the pool's plan."),
  hostSelector: hostSelector.optional().describe("The hosts of the pool that this cluster may use, by their labels."),
  deadHostTimeoutSeconds: z
    .int()
    .min(0)
    .optional()
    .describe("How long a deleted machine waits for a silent host before that is set aside. The default is 300."),
  settings: machineSettings
    .optional()
    .describe("Fields of a plan, merged over the pool's for this cluster's machines."),
});

const clusterStatus = z.strictObject({
  ...commonStatus,
  failureDomains: z.array(z.strictObject({ name: z.string(), controlPlane: z.boolean().optional() })).optional(),
});

const machineSpec = z.strictObject({
  hostSelector: hostSelector.optional().describe("The hosts that the machine may have, by their labels."),
  providerID: z.string().min(1).max(512).optional().describe("Set by the provider, once the machine has booted."),
});

const machineStatus = z.strictObject({
  ...commonStatus,
  host: z.string().optional().describe("The node of the pool's plan that the machine has."),
  addresses: z.array(z.strictObject({ type: z.enum(["Hostname", "InternalIP"]), address: z.string() })).optional(),
  failureDomain: z.string().optional(),
});

function templateOf(spec: z.ZodType): z.ZodType {
  const names = z.record(z.string(), z.string()).optional();
  const metadata = z.strictObject({ labels: names, annotations: names }).optional();
  return z.strictObject({ template: z.strictObject({ metadata, spec }) });
}

export const KINDS = {
  KkctlCluster: { spec: clusterSpec, status: clusterStatus },
  KkctlClusterTemplate: { spec: templateOf(clusterSpec) },
  KkctlMachine: { spec: machineSpec, status: machineStatus },
  KkctlMachineTemplate: { spec: templateOf(machineSpec) },
} as const;

export interface Metadata {
  readonly name: string;
  readonly namespace: string;
  readonly uid: string;
  readonly resourceVersion: string;
  readonly generation: number;
  readonly labels?: Readonly<Partial<Record<string, string>>>;
  readonly annotations?: Readonly<Partial<Record<string, string>>>;
  readonly ownerReferences?: readonly { readonly apiVersion: string; readonly kind: string; readonly name: string }[];
  readonly finalizers?: readonly string[];
  readonly deletionTimestamp?: string;
}

export interface KkctlCluster {
  readonly kind: "KkctlCluster";
  readonly metadata: Metadata;
  readonly spec: z.input<typeof clusterSpec>;
  readonly status?: z.infer<typeof clusterStatus>;
}

export interface KkctlMachine {
  readonly kind: "KkctlMachine";
  readonly metadata: Metadata;
  readonly spec?: z.infer<typeof machineSpec>;
  readonly status?: z.infer<typeof machineStatus>;
}

/** The fields of Cluster API's Cluster that the provider reads. */
export interface Cluster {
  readonly kind: "Cluster";
  readonly metadata: Metadata;
  readonly spec: {
    readonly paused?: boolean;
    readonly controlPlaneEndpoint?: { readonly host?: string; readonly port?: number };
    readonly infrastructureRef?: { readonly kind: string; readonly name: string };
    readonly clusterNetwork?: {
      readonly pods?: { readonly cidrBlocks?: string[] };
      readonly services?: { readonly cidrBlocks?: string[] };
      readonly serviceDomain?: string;
    };
  };
  readonly status?: {
    readonly initialization?: {
      readonly infrastructureProvisioned?: boolean;
      readonly controlPlaneInitialized?: boolean;
    };
  };
}

/** The same of its Machine. */
export interface Machine {
  readonly kind: "Machine";
  readonly metadata: Metadata;
  readonly spec: {
    readonly version?: string;
    readonly failureDomain?: string;
    readonly bootstrap?: { readonly dataSecretName?: string };
  };
}
