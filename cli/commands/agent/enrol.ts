import { writeFile } from "node:fs/promises";
import { buffer, text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { besideApplied } from "../../../client/applied.ts";
import { type ConnectOptions, withCoordinator } from "../../../client/connect.ts";
import { diskError } from "../../../shared/blobs/blob-store.ts";
import { tarOf } from "../../../shared/blobs/tar.ts";
import { note } from "../../../shared/terminal.ts";
import { formatJoinToken } from "../../../shared/tls/join-token.ts";
import type { Arch } from "../../../shared/values/arch.ts";
import { readPlan } from "../../../supply/plan-files/read-plan.ts";
import { type EnsureOptions, ensureAgents } from "../../install/ensure.ts";
import { releasesFor } from "../../install/release.ts";
import { secondsOf } from "../../options.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";

export interface SignFlags extends ConnectOptions {
  readonly plan: string;
}

export interface TokenFlags extends SignFlags, OutputOptions {
  readonly ttl: string;
}

export interface PackageFlags {
  readonly out: string;
  readonly arch: Arch;
}

export type InstallFlags = ConnectOptions & EnsureOptions;

export async function sign(node: string, flags: SignFlags): Promise<void> {
  const csrPem = await text(process.stdin);
  const signed = await withCoordinator(flags, (client) => client.enrolNode({ plan: flags.plan, node, csrPem }));
  process.stdout.write(signed.certificatePem + signed.caPem);
}

export async function token(node: string, flags: TokenFlags): Promise<void> {
  const request = { plan: flags.plan, node, lifetimeSeconds: secondsOf("--ttl", flags.ttl) };
  const made = await withCoordinator(flags, ({ access }) => access.createJoinToken(request));
  if (!made.token) throw new Error("the coordinator gave no token");
  const json = { token: formatJoinToken(made.token), expires: new Date(Number(made.expiresUnixMs)).toISOString() };
  note(`It enrols one host as ${flags.plan}/${node} until ${json.expires}. Pipe it to \`kk-agent join\` there.`);
  report(flags, { text: `${json.token}\n`, json });
}

/** `kkctl agent package`: writes the agent's release as a .tar.gz. */
export async function pack(path: string, { out, arch }: PackageFlags): Promise<void> {
  const { id, files, caveat } = await releasesFor(await readPlan(path, { needs: [] }))({ arch });
  if (caveat) note(`warning: ${caveat}`);
  const archive = tarOf(files.map((file) => ({ ...file, path: `kk-agent/${file.name}` })));
  const compressed = gzipSync(await buffer(archive), { level: 1 });
  await writeFile(out, compressed).catch((caught: unknown) => {
    throw diskError(out, caught);
  });
  process.stdout.write(`Wrote the release ${id} for ${arch} to ${out}.\n`);
}

export async function install(path: string, flags: InstallFlags): Promise<void> {
  const loaded = await readPlan(path, { ...besideApplied(flags), needs: ["ssh"] });
  const { size } = await withCoordinator(flags, (client) => ensureAgents(client, loaded, flags));
  if (size === loaded.plan.spec.nodes.length) {
    note(`Every node has its agent (${size}). \`kkctl diff\` now shows all that differs.`);
  } else note("The nodes that were chosen and that answer have their agents.");
}
