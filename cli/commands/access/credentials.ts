import { type ConnectOptions, withCoordinator } from "../../../client/connect.ts";
import { KkError } from "../../../shared/errors.ts";
import { createPrivateFile } from "../../../shared/private-file.ts";
import { formatContext } from "../../../shared/tls/context-file.ts";
import { createRequest, generateKey } from "../../../shared/tls/issue.ts";
import { secondsOf } from "../../options.ts";

export interface IssueFlags extends ConnectOptions {
  readonly role: "viewer" | "admin";
  readonly ttl: string;
  readonly out: string;
}

export async function issue(name: string, { role, ttl, out, ...flags }: IssueFlags): Promise<void> {
  const lifetimeSeconds = secondsOf("--ttl", ttl);
  const keyPem = generateKey();
  const context = await withCoordinator(flags, async ({ access, addresses, caPem }) => {
    if (addresses.length === 0) {
      const message = "the embedded coordinator serves only this user on this machine";
      throw new KkError({
        code: "usage",
        message,
        remedy: "Set up a standing one: see docs/guides/standing-coordinator.md.",
      });
    }
    const csrPem = await createRequest(keyPem);
    const { certificatePem } = await access.issueCredentials({ role, name, csrPem, lifetimeSeconds });
    return { addresses, credentials: { caPem, certificatePem, keyPem } };
  });
  if (!(await createPrivateFile(out, formatContext(context)))) {
    throw new KkError({ code: "usage", message: `${out} exists`, remedy: "Name a new file." });
  }
  process.stdout.write(`Wrote ${role} credentials for ${name}. To use them: kkctl context add NAME ${out}\n`);
}

export async function revoke(name: string, flags: ConnectOptions): Promise<void> {
  await withCoordinator(flags, ({ access }) => access.revokeCredentials({ name }));
  process.stdout.write(`Credentials in the name of ${name} are refused from now on.\n`);
}
