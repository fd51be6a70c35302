import { z } from "zod";
import { parseVersion } from "../../shared/values/version.ts";
import { absolutePath, duration, httpUrl, matching, parsed, text } from "./fields.ts";

const external = z.strictObject({
  endpoints: z.array(httpUrl).min(1),
  ca: text.optional().describe("Its CA certificate, as PEM."),
  clientCert: text.optional(),
  clientKey: text.optional(),
});

const backup = z.strictObject({
  enabled: z.boolean().default(true).describe("Whether each etcd node saves snapshots by a timer."),
  schedule: matching(
    /^[\w *:,./~+-]+$/,
    "a calendar expression",
    'Write one as systemd does, such as "daily" or "*:0/30".',
  )
    .prefault("daily")
    .describe("A systemd calendar expression."),
  keep: z.int().min(1).default(7).describe("How many snapshots each node keeps."),
  folder: absolutePath.prefault("/var/backups/etcd"),
});

export const etcdSettings = {
  dataDir: absolutePath.prefault("/var/lib/etcd"),
  systemd: z
    .boolean()
    .default(false)
    .describe("Runs etcd from its release under systemd, even where the nodes of role `etcd` are the control planes."),
  version: parsed(parseVersion).optional().describe("The release that runs under systemd. The default is the image's."),
  external: external.optional().describe("An etcd that someone else runs."),
  backup: backup.prefault({}),
};

export const certificates = z.strictObject({
  autoRenew: z.boolean().default(true).describe("Whether a daily timer on the nodes renews certificates that are due."),
  renewBefore: duration.prefault("90d").describe("How long before its expiry a certificate is due."),
});
