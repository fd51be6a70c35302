import type { OutputOptions } from "../output/format.ts";
import { report } from "../output/problems.ts";
import { openBundles } from "./bundle-set.ts";
import { bundleJson, bundleSummary, describeBundle } from "./describe.ts";
import { readBundleHead } from "./format/read.ts";
import { trustedKeys } from "./format/signature.ts";

export interface VerifyFlags extends OutputOptions {
  readonly key?: string;
}

export async function inspectBundle(file: string, flags: OutputOptions): Promise<void> {
  const head = await readBundleHead(file);
  report(flags, { text: describeBundle(head), json: { bundle: bundleJson(head) } });
}

export async function verify(file: string, flags: VerifyFlags): Promise<void> {
  for (const bundle of (await openBundles([file], await trustedKeys(flags.key))).bundles) {
    const unchecked = bundle.signed ? "It has a signature, which --key would check." : "It is not signed.";
    const text = `${bundleSummary(bundle)}Every entry has its digest. ${flags.key ? "The signature matches the key." : unchecked}\n`;
    report(flags, { text, json: { bundle: bundleJson(bundle), signatureChecked: flags.key !== undefined } });
  }
}
