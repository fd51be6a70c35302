import { readFile } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { parse } from "yaml";
import * as z from "zod";
import { duration, parsed, port } from "../../plan/schema/fields.ts";
import { parseKeys } from "../../shared/coordinator-home/keys.ts";
import { KkError, messageOf, problem } from "../../shared/errors.ts";
import { COORDINATOR_PORT, JOIN_PORT } from "../../shared/product.ts";
import { formatHostPort, parseHost } from "../../shared/values/host.ts";
import { NATS_USER } from "./nats-config.ts";
import type { CoordinatorOptions } from "./replica.ts";

const path = z.string().min(1);
const host = parsed(parseHost);

const settingsFile = z.strictObject({
  address: host,
  replicas: z.array(host).min(1),
  bind: host.optional(),
  port: port.default(COORDINATOR_PORT),
  joinPort: z.union([port, z.literal(false)]).default(JOIN_PORT),
  certificateLifetime: duration.prefault("365d"),
  observeEvery: duration.optional(),
  waitForAgent: duration.optional(),
  metrics: z.strictObject({ bind: host.prefault("127.0.0.1"), port }).optional(),
  keysFile: path,
  cacheDir: path,
  nats: z.strictObject({ servers: z.array(z.string().min(1)).min(1), passwordFile: path, caFile: path.optional() }),
});

/** A replica's coordinator.yaml. docs/reference/coordinator.md describes the fields. */
export type SettingsFile = z.input<typeof settingsFile>;

export interface Settings extends Omit<CoordinatorOptions, "logger"> {
  /** `HOST:PORT` of every replica. */
  readonly addresses: readonly string[];
}

export async function readSettings(file: string): Promise<Settings> {
  const read = (name: string): Promise<string> =>
    readFile(resolve(dirname(file), name), "utf8").catch((caught: unknown) => {
      const remedy = "Check the path, and that the coordinator's user may read it. `kk-coordinator setup` makes it.";
      throw new KkError({ code: "input-unreadable", message: messageOf(caught), remedy });
    });
  const { address, replicas, port: apiPort, joinPort, nats, ...rest } = check(file, await read(resolve(file)));
  const at = (name: string, number: number): string => formatHostPort({ host: name, port: number });
  const bind = rest.bind ?? "::"; // gRPC falls back to IPv4 where there is no IPv6
  return {
    ...parseKeys(await read(rest.keysFile), rest.keysFile),
    standing: true,
    listen: at(bind, apiPort),
    advertise: at(address, apiPort),
    addresses: replicas.map((name) => at(name, apiPort)),
    join: joinPort ? { listen: at(bind, joinPort), addresses: replicas.map((name) => at(name, joinPort)) } : undefined,
    metrics: rest.metrics && { host: rest.metrics.bind, port: rest.metrics.port },
    certificateLifetimeMs: rest.certificateLifetime * 1000,
    timing: {
      ...(rest.observeEvery && { observeMs: rest.observeEvery * 1000 }),
      ...(rest.waitForAgent && { reattachMs: rest.waitForAgent * 1000 }),
    },
    cacheDir: resolve(dirname(file), rest.cacheDir),
    nats: {
      servers: nats.servers,
      user: NATS_USER,
      password: (await read(nats.passwordFile)).trim(),
      tls: nats.caFile ? { ca: await read(nats.caFile) } : undefined,
      replicas: nats.servers.length >= 3 ? 3 : 1,
    },
  };
}

function check(file: string, text: string): z.output<typeof settingsFile> {
  const remedy = "See the settings in docs/reference/coordinator.md.";
  let document: unknown;
  try {
    document = parse(text);
  } catch (caught) {
    throw new KkError({ code: "usage", message: `${file} is not YAML: ${messageOf(caught)}`, remedy });
  }
  const result = settingsFile.safeParse(document);
  if (result.success) return result.data;
  throw new KkError(
    result.error.issues.map((issue) =>
      problem({
        code: "usage",
        message: [file, issue.path.join("."), issue.message].filter(Boolean).join(": "),
        remedy,
      }),
    ),
  );
}
