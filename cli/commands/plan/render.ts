import { createReadStream, createWriteStream } from "node:fs";
import { chmod, mkdir, rm } from "node:fs/promises";
import { isIP } from "node:net";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Plan } from "../../../compile/core/plan.ts";
import { renderNode } from "../../../compile/preview/render.ts";
import { isSupportedContainerd } from "../../../shared/containerd/names.ts";
import { KkError, messageOf, problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { note } from "../../../shared/terminal.ts";
import { InvalidValue } from "../../../shared/values/invalid-value.ts";
import { parseVersion, type Version } from "../../../shared/values/version.ts";
import { resolvePlanPath } from "../../../supply/plan-files/files.ts";
import { readPlan } from "../../../supply/plan-files/read-plan.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";

export interface RenderFlags extends OutputOptions {
  readonly node: string;
  readonly out: string;
  readonly containerd?: string;
  readonly os?: string;
}

// This address is reserved for documentation, so it is never taken for a real one.
const PLACEHOLDER = "192.0.2.1";

export async function render(path: string, flags: RenderFlags): Promise<void> {
  const { plan, folder } = await readPlan(path, { needs: ["secrets", "files"] });
  const node = plan.spec.nodes.find(({ name }) => name === flags.node);
  if (!node) {
    const names = plan.spec.nodes.slice(0, 10).map(({ name }) => name);
    const remedy = `Give one of its nodes, such as ${names.join(", ")}.`;
    throw new KkError({ code: "not-found", message: `the plan has no node ${flags.node}`, remedy });
  }
  const { addresses, problems } = offlineAddresses(plan);
  const files = renderNode(plan, node, { addresses, containerd: releaseOf(flags.containerd), osId: flags.os });
  const sources = new Map(plan.spec.files.map(({ source }, index) => [`files/${index}`, source]));
  const [written, downloads]: [string[], string[]] = [[], []];
  for (const [file, { mode, body }] of files) {
    const source = "key" in body ? sources.get(body.key) : undefined;
    const content = source === undefined ? body : resolvePlanPath(folder, source);
    if (typeof content === "object" && "key" in content) {
      downloads.push(file);
      continue;
    }
    await place(join(flags.out, file), content, mode);
    written.push(file);
  }
  if (downloads.length > 0) note(`Left out, as they are downloaded: ${downloads.join(", ")}`);
  const text = written.map((file) => `${join(flags.out, file)}\n`).join("");
  report(flags, { text, json: { node: node.name, files: written, downloads }, problems });
}

/** Writes one file. `content` is its bytes, or the path of a file to copy. */
async function place(path: string, content: Uint8Array | string, mode: number): Promise<void> {
  try {
    await mkdir(dirname(path), { recursive: true });
    // An earlier render's file may be readable by others, or not writable.
    await rm(path, { force: true });
    await pipeline(
      typeof content === "string" ? createReadStream(content) : [content],
      createWriteStream(path, { mode }),
    );
    await chmod(path, mode);
  } catch (cause) {
    const remedy = "Give --out a folder that you can write to.";
    throw new KkError({ code: "disk-failed", message: `cannot write ${path}: ${messageOf(cause)}`, remedy }, { cause });
  }
}

/** The nodes' addresses without a DNS lookup. A host name becomes a placeholder, with a warning. */
export function offlineAddresses(plan: Plan): { addresses: Map<string, string>; problems: Problem[] } {
  const given = plan.spec.nodes.map(
    ({ name, internalAddress, address }) => [name, internalAddress ?? address] as const,
  );
  const nodes = plan.spec.kubernetes ? given.filter(([, address]) => !isIP(address)).map(([name]) => name) : [];
  const message = `names are not resolved here, so ${PLACEHOLDER} stands for the address`;
  const remedy = "Give the node an internalAddress to see the real one.";
  return {
    addresses: new Map(given.map(([name, address]) => [name, isIP(address) ? address : PLACEHOLDER])),
    problems: nodes.length > 0 ? [problem({ code: "not-found", message, remedy, nodes, warning: true })] : [],
  };
}

function releaseOf(text: string | undefined): Version | undefined {
  if (text === undefined) return undefined;
  try {
    const release = parseVersion(/^v?\d+\.\d+$/.test(text) ? `${text}.0` : text);
    if (isSupportedContainerd(release)) return release;
    throw new InvalidValue("containerd before 1.6 is not supported", "");
  } catch (caught) {
    if (!(caught instanceof InvalidValue)) throw caught;
    throw new KkError({
      code: "usage",
      message: `--containerd: ${caught.message}`,
      remedy: "Give one such as 1.7.24.",
    });
  }
}
