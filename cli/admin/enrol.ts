import { text } from "node:stream/consumers";
import { type ConnectOptions, withCoordinator } from "../connect/index.ts";

export interface SignFlags extends ConnectOptions {
  readonly plan: string;
}

export async function sign(node: string, flags: SignFlags): Promise<void> {
  const csrPem = await text(process.stdin);
  const signed = await withCoordinator(flags, (client) => client.enrolNode({ plan: flags.plan, node, csrPem }));
  process.stdout.write(signed.certificatePem + signed.caPem);
}
