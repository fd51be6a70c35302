import type { RegistryCheck } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import type { HttpResponse } from "../../../shared/http/http-client.ts";
import { OWN_REGISTRY } from "../../../shared/own-registry.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { ReadContext } from "../../host/host.ts";

const STALL_MS = 30_000;

/** Sends one GET to the registry on this node, under its public name, and has `read` take the answer. */
export async function askOwnRegistry<Result>(
  access: RegistryCheck,
  { path, withLogin }: { readonly path: string; readonly withLogin: boolean },
  read: (response: HttpResponse) => Promise<Result>,
  { host, signal }: ReadContext,
): Promise<Result> {
  const { basicLogin, HttpClient } = await import("../../../shared/http/http-client.ts");
  const { plainHttp, username, password, skipVerify } = access;
  const ca = access.ca || (await host.readText(OWN_REGISTRY.ca));
  const http = new HttpClient({ route: () => ({ address: "127.0.0.1", ca, skipVerify }), stallMs: STALL_MS });
  const url = new URL(`${plainHttp ? "http" : "https"}://${formatHostPort(access)}${path}`);
  const headers: Record<string, string> =
    withLogin && username ? { authorization: basicLogin(username, password) } : {};
  try {
    return await read(await http.send(url, { headers, signal }));
  } finally {
    await http.close();
  }
}
