import * as z from "zod";
import { planDocument } from "./document.ts";
import { hostSettings } from "./host-settings.ts";
import { containerd, downloads } from "./software.ts";

const { spec } = planDocument.shape;

/** The fields of a plan that a cluster of Cluster API may set for its machines. None names a file of the operator's. */
export const machineSettings = z.strictObject({
  ...spec.pick({ registries: true, mirrors: true, offline: true, proxy: true, rollout: true, preflight: true }).shape,
  images: spec.shape.images.unwrap().pick({ prepull: true }).optional(),
  downloads: downloads.omit({ folder: true }).optional(),
  containerd: containerd.omit({ sandboxImage: true }).optional(),
  ...hostSettings,
  files: z.array(hostSettings.files.unwrap().element.omit({ source: true })).optional(),
});
