import * as z from "zod";
import { parseImageRef } from "../../shared/registry/reference.ts";
import { parseHost } from "../../shared/values/host.ts";
import { absolutePath, parsed } from "./fields.ts";
import { dnsName } from "./nodes.ts";

const image = parsed(parseImageRef);

const local = z.strictObject({
  className: dnsName.prefault("local"),
  default: z
    .boolean()
    .optional()
    .describe("Whether claims that name no class get this one. They do, unless `nfs` is the default."),
  path: absolutePath.prefault("/var/openebs/local").describe("The folder on each node in which volumes are made."),
  // Some later releases, 3.5 and 4.0 among them, report each claim to Google Analytics even when told not to.
  image: image.prefault("docker.io/openebs/provisioner-localpv:3.3.0"),
  helperImage: image
    .prefault("docker.io/openebs/linux-utils:3.3.0")
    .describe("Of the pods that make and delete a volume's folder."),
});

const nfs = z.strictObject({
  className: dnsName.prefault("nfs-client"),
  default: z.boolean().default(false).describe("Whether claims that name no class get this one."),
  server: parsed(parseHost).describe("An NFS server that every node may mount from."),
  path: absolutePath.describe("The exported folder in which volumes are made."),
  image: image.prefault("registry.k8s.io/sig-storage/nfs-subdir-external-provisioner:v4.0.2"),
});

export const storage = z
  .strictObject({
    local: local.optional().describe("A class whose volumes are folders on their pods' nodes."),
    nfs: nfs.optional().describe("A class whose volumes are folders on an NFS server."),
  })
  .prefault({});
