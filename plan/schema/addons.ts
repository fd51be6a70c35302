import * as z from "zod";
import { DIGEST_PATTERN } from "../../shared/blobs/digest.ts";
import { parseImageRef, parseRegistryAddress, type RegistryAddress } from "../../shared/registry/reference.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { parseVersion } from "../../shared/values/version.ts";
import { duration, httpUrl, localPath, matching, parsed, passThrough, text } from "./fields.ts";

const LOWER_CASE = "Use lower-case letters, digits and -.";

export type ChartRepository = { readonly url: URL } | { readonly registry: RegistryAddress };

const repository = parsed((value): ChartRepository => {
  if (value.startsWith("oci://")) return { registry: parseRegistryAddress(value.slice("oci://".length)) };
  const url = /^https?:\/\//i.test(value) && URL.canParse(value) ? new URL(value) : undefined;
  if (!url) throw new InvalidValue("this is not a chart repository", "Start it with https://, http:// or oci://.");
  if (url.username) throw new InvalidValue("the URL has a login in it", "Give it as username and password.");
  return { url };
});

export const chartVersion = matching(
  /^v?\d+\.\d+\.\d+(-[\w.-]+)?(\+[\w.-]+)?$/,
  "a chart version",
  "Write an exact one, such as 1.2.3.",
);

const chart = z.strictObject({
  repository: repository.optional().describe("A chart repository's URL, or oci://REGISTRY/PATH."),
  name: matching(/^\w[\w.-]*$/, "a chart name", "Write the name alone, with no repository before it.")
    .optional()
    .describe("The default is the add-on's name."),
  version: chartVersion.optional().describe("The default is a chart repository's newest release. OCI needs one."),
  digest: matching(DIGEST_PATTERN, "a digest", "Write sha256: and 64 hex digits.")
    .optional()
    .describe("The SHA-256 of the chart's archive, as sha256:HEX. An archive with any other is refused."),
  username: text.optional().describe("For a chart repository. An OCI registry's login goes under `registries`."),
  password: text.optional(),
  apiVersions: z
    .array(z.string().min(1))
    .default([])
    .describe("API versions that the chart needs to see when it is rendered, away from the cluster, for its images."),
  path: localPath.optional().describe("A folder or .tgz beside the plan, in place of `repository`."),
});
export type ChartSpec = z.output<typeof chart>;

const yamlSource = {
  content: z.string().optional().describe("YAML text."),
  file: localPath.optional().describe("A file beside the plan, or a folder of YAML files."),
};

const addon = z.strictObject({
  // Helm allows 53 characters.
  name: matching(/^[a-z0-9]([a-z0-9-]{0,51}[a-z0-9])?$/, "an add-on name of up to 53 characters", LOWER_CASE),
  namespace: matching(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, "a namespace", LOWER_CASE)
    .prefault("default")
    .describe("It is made if it is missing."),
  chart: chart.optional(),
  valuesFiles: z.array(z.strictObject(yamlSource)).default([]).describe("A later one wins."),
  values: passThrough.describe("These win over `valuesFiles`."),
  secretValues: z
    .record(matching(/^[\w-]+(\.[\w-]+)*$/, "a path of a value", "Write one such as auth.password."), text)
    .default({})
    .describe("Single values by dotted path, each a secret. These win over `values`."),
  manifests: z
    .array(z.strictObject({ ...yamlSource, url: httpUrl.optional() }))
    .default([])
    .describe("Kubernetes objects, in place of `chart`."),
  images: z
    .array(parsed(parseImageRef))
    .default([])
    .describe("Images that rendering cannot find, such as those that an operator starts."),
  wait: z.boolean().default(true).describe("Waits until its workloads are ready."),
  timeout: duration.prefault("5m"),
});
export type AddonSpec = z.output<typeof addon>;

export const addonSettings = {
  addons: z.array(addon).default([]).describe("Helm charts and manifests, installed in this order."),
  helm: z
    .strictObject({
      version: parsed(parseVersion).optional().describe("A release of Helm 4, or of Helm 3 from v3.10.0 on."),
    })
    .optional()
    .describe("The Helm that installs charts and network plugins."),
};
