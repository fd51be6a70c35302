import { randomBytes } from "node:crypto";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { stringify } from "yaml";
import { formatKeys, type Keys } from "../../shared/coordinator-home/keys.ts";
import { KkError } from "../../shared/errors.ts";
import { writePrivateFile } from "../../shared/private-file.ts";
import { COORDINATOR_PORT, packageFile } from "../../shared/product.ts";
import { formatContext } from "../../shared/tls/context-file.ts";
import { type Authority, createAuthority, issueCredentials } from "../../shared/tls/issue.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { natsSettings } from "./nats-config.ts";
import type { SettingsFile } from "./settings.ts";

const NATS_PORT = 4222;
const NATS_CLUSTER_PORT = 6222;
const NATS_CERTIFICATE_MS = 20 * 365 * 86_400_000;
const SHIPPED = ["install-coordinator.sh", "kk-coordinator.service", "kk-nats.service"];

/** Writes a folder for each host, to be copied there, and the first admin's credentials. */
export async function writeSetup(out: string, hosts: readonly string[], keys: Keys): Promise<void> {
  await checkSetup(out, hosts);
  // NATS gets a CA of its own, whose key is not kept, so that it accepts no certificate of a node or a person.
  const natsCa = await createAuthority("kkctl NATS");
  const password = randomBytes(24).toString("hex");
  for (const host of hosts) {
    const tls = { hosts: [host], lifetimeMs: NATS_CERTIFICATE_MS };
    const server = await issueCredentials(natsCa, { role: "coordinator", name: "nats" }, tls);
    const files = {
      "kk-coordinator/coordinator.yaml": stringify(coordinatorSettings(host, hosts)),
      "kk-coordinator/keys.json": formatKeys(keys),
      "kk-coordinator/nats-password": password,
      "kk-coordinator/nats-ca.pem": server.caPem,
      "kk-nats/nats.conf": `${JSON.stringify(clusterSettings(host, hosts, password), undefined, 2)}\n`,
      "kk-nats/ca.pem": server.caPem,
      "kk-nats/server.pem": server.certificatePem,
      "kk-nats/server-key.pem": server.keyPem,
    };
    for (const [name, content] of Object.entries(files)) await writePrivateFile(join(out, host, name), content);
    for (const name of SHIPPED) {
      await writePrivateFile(join(out, host, name), await readFile(packageFile(`deploy/${name}`)));
    }
  }
  const addresses = hosts.map((host) => formatHostPort({ host, port: COORDINATOR_PORT }));
  await writePrivateFile(join(out, "admin.json"), await adminContext(keys.ca, "admin", addresses));
}

/** Issues an admin's credentials, as the text of a file for `kkctl context add`. */
export async function adminContext(ca: Authority, name: string, addresses: readonly string[]): Promise<string> {
  return formatContext({ addresses, credentials: await issueCredentials(ca, { role: "admin", name }) });
}

async function checkSetup(out: string, hosts: readonly string[]): Promise<void> {
  if (new Set(hosts).size !== hosts.length || ![1, 3, 5].includes(hosts.length)) {
    const remedy = "Name three different hosts, so that one can be lost. One or five also work.";
    throw new KkError({ code: "usage", message: `a NATS cluster cannot be made of ${hosts.join(", ")}`, remedy });
  }
  if ((await readdir(out).catch(() => [])).length > 0) {
    const remedy = "Name a new folder, so that no key is overwritten.";
    throw new KkError({ code: "usage", message: `${out} is not empty`, remedy });
  }
}

function coordinatorSettings(address: string, hosts: readonly string[]): SettingsFile {
  return {
    address,
    replicas: [...hosts],
    keysFile: "keys.json",
    cacheDir: "/var/cache/kk-coordinator",
    nats: {
      servers: hosts.map((host) => `tls://${formatHostPort({ host, port: NATS_PORT })}`),
      passwordFile: "nats-password",
      caFile: "nats-ca.pem",
    },
  };
}

function clusterSettings(own: string, hosts: readonly string[], password: string): Record<string, unknown> {
  const tls = { cert_file: "/etc/kk-nats/server.pem", key_file: "/etc/kk-nats/server-key.pem", timeout: 10 };
  const at = (host: string, port: number): string => formatHostPort({ host, port });
  const cluster = {
    name: "kkctl",
    listen: at("0.0.0.0", NATS_CLUSTER_PORT),
    advertise: at(own, NATS_CLUSTER_PORT),
    routes: hosts.filter((host) => host !== own).map((host) => `nats-route://${at(host, NATS_CLUSTER_PORT)}`),
    tls: { ...tls, ca_file: "/etc/kk-nats/ca.pem" }, // routes always check each other's certificates
  };
  return {
    server_name: `kkctl-${own.replace(/\W/g, "-")}`,
    ...natsSettings({ listen: at("0.0.0.0", NATS_PORT), storeDir: "/var/lib/kk-nats", password }),
    tls,
    ...(hosts.length > 1 ? { cluster } : {}),
  };
}
