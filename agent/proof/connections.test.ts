import { create } from "@bufbuild/protobuf";
import { expect, it, onTestFinished } from "vitest";
import { RegistryEndpointSchema } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import { folderHost } from "../../test/support/folder-host.ts";
import { Connections } from "./connections.ts";

it("refuses a client certificate that cannot be loaded, though a plain-HTTP host was given it first", async () => {
  const connections = new Connections(folderHost(), {});
  onTestFinished(() => connections.close());
  const endpoint = (fields) => create(RegistryEndpointSchema, { clientCert: "cut", clientKey: "short", ...fields });
  await connections.to(endpoint({ authority: "127.0.0.1:5000", plainHttp: true }));
  await expect(connections.to(endpoint({ authority: "127.0.0.1:5443" }))).rejects.toThrow("PEM");
});
