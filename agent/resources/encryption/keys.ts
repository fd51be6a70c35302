import { ENCRYPTION_CONFIG, newestKey } from "../../../shared/encryption.ts";
import { KkError } from "../../../shared/errors.ts";
import type {
  AddEncryptionKey,
  ShareEncryptionKeys,
  StoreEncryptionKeys,
} from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { type ActContext, type Action, required } from "../resource.ts";
import { activeKeyRing, newKey, readKeyRing, updateKeyRing } from "./key-file.ts";

/** Each key is an output of its own, so the outputs of several nodes add up to all their keys. */
const KEY_OUTPUT = "encryption.key.";
const WRITE_KEY_OUTPUT = "encryption.write-key";

/** The action that outputs the node's keys, and the name of the one that it writes with. */
export const shareEncryptionKeys: Action<ShareEncryptionKeys> = {
  readOnly: true,
  guard: async () => ({ summary: "read the keys for Secrets" }),

  async run(_, { host, output }) {
    const { keys, writeKey } = await activeKeyRing(host);
    for (const [name, secret] of Object.entries(keys)) output(KEY_OUTPUT + name, secret);
    if (writeKey) output(WRITE_KEY_OUTPUT, writeKey);
  },
};

/** The action that makes a key. It is on this node's disk before anything else learns of it, and nothing writes with it. */
export const addEncryptionKey: Action<AddEncryptionKey> = {
  guard: async () => ({ summary: "make a new key for Secrets" }),

  async run({ otherKeys }, { host }) {
    const { keys, writeKey } = await activeKeyRing(host);
    await updateKeyRing(host, { keys: newKey([...otherKeys, ...Object.keys(keys)]), writeKey });
  },
};

/** The action that adds the shared keys to the node's file. The API server has them at its next start. */
export const storeEncryptionKeys: Action<StoreEncryptionKeys> = {
  guard: async () => ({ summary: `store the keys for Secrets in ${ENCRYPTION_CONFIG}` }),

  async run({ writeWithNewest, joining }, context) {
    const { keys, newest } = sharedKeys(context);
    if (joining) await setAsideOtherKeys(keys, context);
    const own = await activeKeyRing(context.host);
    // Every API server can read a key that any of them writes with, so a newcomer may write with that too.
    const writeKey = writeWithNewest ? newest : (own.writeKey ?? context.inputs[WRITE_KEY_OUTPUT]);
    await updateKeyRing(context.host, { keys, writeKey });
  },
};

/** Such a key could be the newest, and this cluster would then move its Secrets to a key that another cluster has. */
async function setAsideOtherKeys(shared: Record<string, string>, { host, warn }: ActContext): Promise<void> {
  const other = newestKey(Object.keys((await readKeyRing(host)).keys).filter((name) => !(name in shared)));
  if (!other) return;
  const aside = `${ENCRYPTION_CONFIG}.${other}`;
  await host.write(aside, required(await host.read(ENCRYPTION_CONFIG), ENCRYPTION_CONFIG), { mode: 0o600 });
  await host.remove(ENCRYPTION_CONFIG);
  warn({
    code: "earlier-cluster",
    message: `the host had an earlier cluster's keys for Secrets, which are now in ${aside}`,
    remedy: "Delete that file once you need no snapshot of that cluster.",
  });
}

/** The keys that earlier steps and tasks have shared. */
function sharedKeys({ inputs }: ActContext): { keys: Record<string, string>; newest: string } {
  const entries = Object.entries(inputs).filter(([name]) => name.startsWith(KEY_OUTPUT));
  const keys = Object.fromEntries(entries.map(([name, secret]) => [name.slice(KEY_OUTPUT.length), secret]));
  const newest = newestKey(Object.keys(keys));
  if (newest) return { keys, newest };
  throw new KkError({
    code: "cluster-not-ready",
    message: "no control plane has shared a key for Secrets",
    remedy: "Apply the plan to all control planes, without --limit.",
  });
}
