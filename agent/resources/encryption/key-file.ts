import { randomBytes } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { ENCRYPTION_CONFIG, ENCRYPTION_FLAG, KEY_NAME, newestKey, PUT_KEYS_BACK } from "../../../shared/encryption.ts";
import { KkError } from "../../../shared/errors.ts";
import { manifestOf } from "../../../shared/kubeadm.ts";
import type { Host, ReadHost } from "../../host/host.ts";
import { formatYaml, parseYaml } from "../../system/kubernetes/formats.ts";

const KEY_BYTES = 32;
const WHOLE_NAME = new RegExp(`^${KEY_NAME.source}$`);

/** The keys of one API server. It reads with all of them, and reads what is in clear too. */
export interface KeyRing {
  /** The keys in base64, by name. */
  readonly keys: Readonly<Record<string, string>>;
  /** The key that it writes with. Without one, it writes in clear. */
  readonly writeKey?: string;
}

interface Configuration {
  readonly resources?: { providers?: { secretbox?: { keys?: { name: string; secret: string }[] } }[] }[];
}

/** Reads the node's keys. It refuses a file that kkctl would not write, as writing that again would lose a part. */
export async function readKeyRing(host: ReadHost): Promise<KeyRing> {
  const text = await host.readText(ENCRYPTION_CONFIG);
  if (text === undefined) return { keys: {} };
  // A parser's own error could quote a key.
  const ring = await parseKeyRing(text).catch(() => undefined);
  if (ring) return ring;
  throw new KkError({
    code: "change-refused",
    message: `${ENCRYPTION_CONFIG} is damaged, or has settings that kkctl did not write`,
    remedy: `${PUT_KEYS_BACK} If another control plane has the keys, move this file away and apply again.`,
  });
}

/** Adds keys to the node's file and sets the one to write with. No key ever leaves it, as a snapshot may need any. */
export async function updateKeyRing(host: Host, { keys, writeKey }: KeyRing): Promise<void> {
  const present = await readKeyRing(host);
  const clash = Object.keys(keys).find((name) => (present.keys[name] ?? keys[name]) !== keys[name]);
  if (clash) {
    const message = `the control planes have different keys under the name ${clash}`;
    const remedy = `Move ${ENCRYPTION_CONFIG} away on the node where it was edited, and apply again.`;
    throw new KkError({ code: "change-refused", message, remedy });
  }
  const ring = { keys: { ...keys, ...present.keys }, writeKey };
  // An API server that is older than the file counts as one that has yet to load it.
  if (isDeepStrictEqual(configurationOf(ring), configurationOf(present))) return;
  await host.write(ENCRYPTION_CONFIG, await formatYaml(configurationOf(ring)), { mode: 0o600 });
}

/** Makes a key whose name sorts after all the others, whatever this node's clock says. */
export function newKey(others: readonly string[], now = new Date()): Record<string, string> {
  const today = Number(now.toISOString().replace(/\D/g, "").slice(0, 14));
  const stamp = Math.max(today, Number(newestKey(others)?.split("-")[1] ?? 0) + 1);
  return { [`key-${stamp}-${randomBytes(4).toString("hex")}`]: randomBytes(KEY_BYTES).toString("base64") };
}

/** The file of keys that the API server's manifest names, if it names one. */
export async function configuredKeyFile(host: ReadHost): Promise<string | undefined> {
  const manifest = (await host.readText(manifestOf("kube-apiserver"))) ?? "";
  return new RegExp(`^\\s*- ["']?--${ENCRYPTION_FLAG}=([^\\s"']+)`, "m").exec(manifest)?.[1];
}

/** The node's keys as its API server has them. A file that an earlier cluster left decides nothing about writing. */
export async function activeKeyRing(host: ReadHost): Promise<KeyRing> {
  const ring = await readKeyRing(host);
  return (await configuredKeyFile(host)) === ENCRYPTION_CONFIG ? ring : { keys: ring.keys };
}

async function parseKeyRing(text: string): Promise<KeyRing | undefined> {
  const documents = await parseYaml<Configuration>(text);
  const providers = documents[0]?.resources?.[0]?.providers ?? [];
  const listed = providers.flatMap(({ secretbox }) => secretbox?.keys ?? []);
  const ring = {
    keys: Object.fromEntries(listed.map(({ name, secret }) => [name, secret])),
    writeKey: providers[0]?.secretbox?.keys?.[0]?.name,
  };
  const areKeys = listed.every(
    ({ name, secret }) => WHOLE_NAME.test(name) && Buffer.from(secret, "base64").length === KEY_BYTES,
  );
  return areKeys && isDeepStrictEqual(documents, [configurationOf(ring)]) ? ring : undefined;
}

/** The API server writes with the first key of the first provider. */
function configurationOf({ keys, writeKey }: KeyRing): object {
  const names = new Set([...(writeKey ? [writeKey] : []), ...Object.keys(keys).sort().reverse()]);
  const providers = [
    { secretbox: { keys: [...names].map((name) => ({ name, secret: keys[name] })) } },
    { identity: {} },
  ];
  return {
    apiVersion: "apiserver.config.k8s.io/v1",
    kind: "EncryptionConfiguration",
    resources: [{ resources: ["secrets"], providers: writeKey ? providers : providers.toReversed() }],
  };
}
