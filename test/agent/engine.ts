import { createHash } from "node:crypto";
import { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { create } from "@bufbuild/protobuf";
import { Engine } from "../../agent/engine/engine.ts";
import { inspect } from "../../agent/engine/inspect.ts";
import { createHost } from "../../agent/host/local-host.ts";
import { Journal } from "../../agent/state/journal.ts";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { RunTaskRequestSchema } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { silentLogger } from "../../shared/log.ts";

/** The engine on a folder, with no server. `overrides` replace parts of its host, to inject a fault or stand in for systemd. */
export async function openEngine(root, overrides = () => ({})) {
  const real = createHost(root);
  const replaced = overrides(real);
  const overriding = (inner) =>
    new Proxy(inner, {
      get(target, name) {
        if (name === "view") return () => overriding(target.view());
        return replaced[name] ?? (typeof target[name] === "function" ? target[name].bind(target) : target[name]);
      },
    });
  const host = overriding(real);
  await host.makePrivateFolder("/var/lib/kkctl");
  const blobs = new BlobStore(join(root, "var/lib/kkctl/blobs"));
  const journal = await Journal.open(host);
  const engine = new Engine({ host, blobs, journal }, silentLogger());
  engine.start();
  const submit = (steps, { id = crypto.randomUUID(), epoch = journal.ledger.epoch, run = "", peer, ...rest } = {}) =>
    engine.submit(create(RunTaskRequestSchema, { header: { id, run, epoch }, steps, ...rest }), peer);
  const run = (steps, options) => submit(steps, options).result();
  return {
    engine,
    blobs,
    journal,
    ledger: journal.ledger,
    submit,
    run,
    /** Like `run`, for a task that must succeed. It gives the summaries of its changes. */
    async apply(steps, options) {
      const { failure, changes } = await run(steps, options);
      if (failure) throw new Error(`${failure.code}: ${failure.message}`);
      return changes.map(({ summary }) => summary);
    },
    inspect: (steps, secrets = []) =>
      inspect(journal.ledger, { steps, secrets }, { host, signal: new AbortController().signal }),
    async blob(content) {
      const { digest, size } = await blobs.add([Buffer.from(content)]);
      return { digest, size: BigInt(size) };
    },
  };
}

export function put(root, path, content, mode = 0o644) {
  mkdirSync(dirname(join(root, path)), { recursive: true });
  writeFileSync(join(root, path), content, { mode });
}

export const textAt = (root, path) => readFileSync(join(root, path), "utf8");

/** Every path under a folder with its mode and content, but for the agent's own state. */
export function snapshot(root, folder = "") {
  const entries = readdirSync(join(root, folder)).flatMap((name) => {
    const path = `${folder}/${name}`;
    const info = lstatSync(join(root, path));
    const mode = (info.mode & 0o7777).toString(8);
    if (path === "/var") return [];
    if (info.isSymbolicLink()) return [[path, `-> ${readlinkSync(join(root, path))}`]];
    if (info.isDirectory()) return [[path, mode], ...Object.entries(snapshot(root, path))];
    return [
      [
        path,
        `${mode} ${createHash("sha256")
          .update(readFileSync(join(root, path)))
          .digest("hex")}`,
      ],
    ];
  });
  return Object.fromEntries(entries);
}
