// Writes a signed bundle of this release for later ones to open.
import { generateKeyPairSync } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PRODUCT_VERSION, packageFile } from "../../shared/product.ts";
import { imageBuilder, imagePlan, kkctlJson } from "../support/bundles.ts";
import { loopback, registryFields, startRegistry, tempDir } from "../support/index.ts";

const folder = packageFile(`test/fixtures/bundle-${PRODUCT_VERSION}`);
mkdirSync(folder, { recursive: true });
const { privateKey, publicKey } = generateKeyPairSync("ed25519");
const signer = join(tempDir("signer"), "signer.key");
writeFileSync(signer, privateKey.export({ type: "pkcs8", format: "pem" }));
writeFileSync(join(folder, "signer.pub"), publicKey.export({ type: "spki", format: "pem" }));

const registry = await startRegistry(loopback());
try {
  await registry.addImage("team/app:1", await imageBuilder()({ bytes: 100 }));
  const plan = await imagePlan({
    registries: { [registry.host]: registryFields(registry) },
    mirrors: { "registry.example.test": [registry.host] },
    images: { prepull: ["registry.example.test/team/app:1"] },
  });
  const flags = ["--images-only", "--arch", "amd64,arm64", "--sign", signer];
  await kkctlJson(["bundle", "export", plan, ...flags, "--out", join(folder, "site.tar")]);
} finally {
  await registry.stop();
}
