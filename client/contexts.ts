import { readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { KkError } from "../shared/errors.ts";
import { readTextIfPresent, writePrivateFile } from "../shared/private-file.ts";
import { type Context, formatContext, parseContext } from "../shared/tls/context-file.ts";
import { describeCertificate } from "../shared/tls/credentials.ts";

/** The context that is always there, and is current until another is chosen. */
export const EMBEDDED = "embedded";

/** The named context, or else the current one, ready to use. */
export async function resolveContext(home: string, asked: string | undefined): Promise<Context | typeof EMBEDDED> {
  const name = asked || process.env.KKCTL_CONTEXT || (await currentContext(home));
  if (name === EMBEDDED) return EMBEDDED;
  const context = await readContext(home, name);
  const { notAfter } = describeCertificate(context.credentials.certificatePem);
  if (notAfter.getTime() > Date.now()) return context;
  throw new KkError({
    code: "credentials-invalid",
    message: `the credentials of the context ${name} expired at ${notAfter.toISOString()}`,
    remedy:
      "Get new ones with `kkctl credentials issue NAME --role ROLE --out FILE`, or with `kk-coordinator admin NAME` on a replica.",
  });
}

export async function readContext(home: string, name: string): Promise<Context> {
  const text = await readTextIfPresent(pathOf(home, name));
  if (text !== undefined) return parseContext(text, pathOf(home, name));
  const remedy = `Use one of: ${[EMBEDDED, ...(await contextNames(home))].join(", ")}.`;
  throw new KkError({ code: "not-found", message: `there is no context named ${name}`, remedy });
}

export async function contextNames(home: string): Promise<string[]> {
  const files = await readdir(join(home, "contexts")).catch(() => []);
  return files.flatMap((file) => /^(.+)\.json$/.exec(file)?.[1] ?? []).sort();
}

export async function currentContext(home: string): Promise<string> {
  return (await readTextIfPresent(join(home, "current-context")))?.trim() || EMBEDDED;
}

export async function useContext(home: string, name: string): Promise<void> {
  if (name !== EMBEDDED) await readContext(home, name);
  await writePrivateFile(join(home, "current-context"), `${name}\n`);
}

export function saveContext(home: string, name: string, context: Context): Promise<void> {
  return writePrivateFile(pathOf(home, name), formatContext(context));
}

export async function removeContext(home: string, name: string): Promise<void> {
  const path = pathOf(home, name);
  if (!(await contextNames(home)).includes(name)) await readContext(home, name);
  if ((await currentContext(home)) === name) await useContext(home, EMBEDDED);
  await rm(path);
}

function pathOf(home: string, name: string): string {
  if (/^\w[\w.-]{0,62}$/.test(name) && name !== EMBEDDED) return join(home, "contexts", `${name}.json`);
  throw new KkError({
    code: "usage",
    message: `${JSON.stringify(name)} cannot be the name of a stored context`,
    remedy: `Use letters, digits, and . _ or -, and not "${EMBEDDED}".`,
  });
}
