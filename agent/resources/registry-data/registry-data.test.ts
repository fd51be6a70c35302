import { create } from "@bufbuild/protobuf";
import { expect, it, onTestFinished, vi } from "vitest";
import { RegistryDataSchema } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import { createAuthority } from "../../../shared/tls/issue.ts";
import { registryData } from "./index.ts";

it("has no CA that has ended sign a certificate", async () => {
  const issuerCertificate = (await createAuthority("site")).certificatePem;
  const spec = create(RegistryDataSchema, { tlsName: "hub.example.test", issuerCertificate });
  const compare = () => registryData.compare(spec, { hasFolder: true, tlsCurrent: false });
  expect(compare()).toEqual({ summary: "certify hub.example.test" });
  vi.setSystemTime("2200-01-01");
  onTestFinished(() => vi.useRealTimers());
  expect(compare).toThrow(/the CA in ownRegistry.issuer ended on/);
});
