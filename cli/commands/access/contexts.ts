import {
  contextNames,
  currentContext,
  EMBEDDED,
  readContext,
  removeContext,
  saveContext,
  useContext,
} from "../../../client/contexts.ts";
import { KkError } from "../../../shared/errors.ts";
import { kkctlHome } from "../../../shared/product.ts";
import { parseContext } from "../../../shared/tls/context-file.ts";
import { describeCertificate } from "../../../shared/tls/credentials.ts";
import { describeIdentity } from "../../../shared/tls/identity.ts";
import { readArgument } from "../../../supply/plan-files/files.ts";
import { formatTable, type OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";

export async function list(flags: OutputOptions): Promise<void> {
  const home = kkctlHome();
  const current = process.env.KKCTL_CONTEXT || (await currentContext(home));
  const stored = (await contextNames(home)).map(async (name) => {
    const { addresses, credentials } = await readContext(home, name);
    const { identity, notAfter } = describeCertificate(credentials.certificatePem);
    return { name, addresses, identity: describeIdentity(identity), expires: notAfter.toISOString() };
  });
  const embedded = { name: EMBEDDED, addresses: [], identity: "admin local", expires: null };
  const contexts = [embedded, ...(await Promise.all(stored))];
  const rows = contexts.map(({ name, addresses, identity, expires }) => {
    return [name === current ? "*" : "", name, addresses.join(","), identity, expires ?? ""];
  });
  const text = formatTable(["CURRENT", "NAME", "ADDRESSES", "AS", "UNTIL"], rows);
  report(flags, { text, json: { current, contexts } });
}

export async function add(name: string, path: string, { replace }: { readonly replace?: boolean }): Promise<void> {
  const home = kkctlHome();
  const { file, bytes } = await readArgument(path);
  const context = parseContext(Buffer.from(bytes).toString(), file);
  if (!replace && (await contextNames(home)).includes(name)) {
    const remedy = "Choose another name, or add --replace.";
    throw new KkError({ code: "usage", message: `there is a context named ${name} already`, remedy });
  }
  await saveContext(home, name, context);
  await use(name);
}

export async function use(name: string): Promise<void> {
  await useContext(kkctlHome(), name);
  process.stdout.write(`The current context is ${name}.\n`);
}

export async function remove(name: string): Promise<void> {
  await removeContext(kkctlHome(), name);
  process.stdout.write(`Removed ${name}. The current context is ${await currentContext(kkctlHome())}.\n`);
}
