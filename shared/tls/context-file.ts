import * as z from "zod";
import { KkError } from "../errors.ts";
import { type Credentials, checkCredentials } from "./credentials.ts";

/** Where a standing coordinator is, and one person's credentials for it. */
export interface Context {
  /** `HOST:PORT` of each replica. */
  readonly addresses: readonly string[];
  readonly credentials: Credentials;
}

const stored = z.object({
  format: z.literal(1),
  addresses: z.array(z.string().min(1)).min(1),
  credentials: z.object({ caPem: z.string(), certificatePem: z.string(), keyPem: z.string() }),
});

export function formatContext({ addresses, credentials }: Context): string {
  return `${JSON.stringify({ format: 1, addresses, credentials }, undefined, 2)}\n`;
}

export function parseContext(text: string, origin: string): Context {
  let context: Context;
  try {
    context = stored.parse(JSON.parse(text));
  } catch {
    // The parser's own message could quote the key.
    throw new KkError({
      code: "credentials-invalid",
      message: `${origin} is not a credentials file`,
      remedy: "Get one from `kkctl credentials issue` or `kk-coordinator setup`.",
    });
  }
  checkCredentials(context.credentials, `the credentials in ${origin}`);
  return context;
}
