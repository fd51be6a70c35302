import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { weedPath } from "../cache/binaries.ts";
import { eventually } from "../eventually.ts";
import type { Lab } from "../lab.ts";
import { createAuthority } from "./certificates.ts";

const PORT = 8333;
const KEYS = { accessKey: "lab-access-key", secretKey: "lab/secret+key-0123456789" };

/** SeaweedFS's S3 server, with TLS and one bucket. It checks signatures, and ends with the lab. */
export async function startS3(lab: Lab, bucket = "backups") {
  const dir = await lab.tempDir("s3");
  const authority = await createAuthority(dir);
  const { cert, key } = await authority.issue([lab.address]);
  const identity = { name: "lab", credentials: [KEYS], actions: ["Admin", "Read", "Write", "List"] };
  await writeFile(join(dir, "s3.json"), JSON.stringify({ identities: [identity] }));
  const flags = [
    ...[
      `-dir=${dir}`,
      `-ip=${lab.address}`,
      "-master.telemetry=false",
      "-master.volumeSizeLimitMB=64",
      "-volume.max=30",
    ],
    ...["-s3", `-s3.port=${PORT}`, "-s3.config=s3.json", `-s3.cert.file=${cert}`, `-s3.key.file=${key}`],
    ...["-s3.port.iceberg=0", `-s3.localSocket=${dir}/s3.sock`, `-filer.localSocket=${dir}/filer.sock`],
  ];
  const server = lab.spawn([await weedPath(), "server", ...flags], { cwd: dir });

  const endpoint = `https://${lab.address}:${PORT}`;
  const signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", `${KEYS.accessKey}:${KEYS.secretKey}`];
  /** A request by curl, which shares no code with the product. */
  const curl = async (path: string, ...args: string[]): Promise<string> => {
    const options = [
      "-sSf",
      "--noproxy",
      "*",
      "--cacert",
      authority.cert,
      "-H",
      "x-amz-content-sha256: UNSIGNED-PAYLOAD",
    ];
    return (await lab.exec(["curl", ...options, ...signed, ...args, `${endpoint}/${bucket}${path}`])).stdout;
  };
  await eventually(() => curl("", "-X", "PUT"), { timeout: 120_000, interval: 1000 });
  return {
    ca: authority.cert,
    async stop(): Promise<void> {
      server.kill("SIGKILL");
      await server;
    },
    keys: async (): Promise<string[]> => [...(await curl("")).matchAll(/<Key>([^<]*)/g)].map(([, found = ""]) => found),
    /** The plan's `kubernetes.etcd.backup.s3`. */
    fields: { endpoint, bucket, ...KEYS, ca: { file: authority.cert } },
  };
}
