import type { ConnectOptions } from "../../../client/connect.ts";
import { EMBEDDED, resolveContext } from "../../../client/contexts.ts";
import { listArtifacts } from "../../../client/upload.ts";
import { documentOf } from "../../../plan/edit.ts";
import { textFieldsOf } from "../../../plan/secrets.ts";
import { KkError } from "../../../shared/errors.ts";
import { kkctlHome } from "../../../shared/product.ts";
import { describeCertificate } from "../../../shared/tls/credentials.ts";
import { readField } from "../../../supply/plan-files/named-inputs.ts";
import { type LoadedPlan, readPlan } from "../../../supply/plan-files/read-plan.ts";
import type { BundleFlags } from "./bundles.ts";

/** These lie beside the plan, and a pull request may change them. */
const CERTIFICATE_KEYS = ["ca", "cert", "clientCert", "publicKey"];

export async function isPlanner({ context: name }: ConnectOptions): Promise<boolean> {
  const context = await resolveContext(kkctlHome(), name);
  return context !== EMBEDDED && describeCertificate(context.credentials.certificatePem).identity?.role === "planner";
}

/** Reads a plan in a job that has none of its secrets. Its local files are listed by digest, and not uploaded. */
export async function readAsPlanner(path: string, { bundle }: BundleFlags): Promise<LoadedPlan> {
  if (bundle) {
    const remedy = "Ask an admin for the diff.";
    throw new KkError({ code: "not-allowed", message: "a planner may not upload a bundle", remedy });
  }
  const loaded = await readPlan(path, { needs: ["files"] });
  const document = documentOf(loaded.input);
  for (const { path: field, key, parent, value } of textFieldsOf(document.spec)) {
    const isCertificate = CERTIFICATE_KEYS.includes(key) && field.at(-2) !== "secretValues";
    if (isCertificate && typeof value !== "string" && "file" in value)
      parent[key] = await readField(loaded, field, value);
  }
  loaded.input.document = JSON.stringify(document);
  await listArtifacts(loaded);
  return loaded;
}
