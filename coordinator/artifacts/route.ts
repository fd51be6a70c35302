import type { Route } from "../../shared/http/http-client.ts";
import { type ProxySettings, proxyFor } from "../../shared/http/proxy.ts";
import type { Plan } from "../plan/plan.ts";
import { type Text, textOf } from "../plan/schema/fields.ts";

/** What `registries` says of a host holds for downloads from it too. */
export function routeTo(url: URL, plan: Plan, proxy: ProxySettings): Route {
  const { registries } = plan.spec;
  const host = registries[url.host] ?? registries[`${url.hostname}:${url.protocol === "https:" ? 443 : 80}`];
  // A name has one address, whatever the port.
  const namesake = Object.entries(registries).find(
    ([name, { address }]) => address && URL.parse(`https://${name}`)?.hostname === url.hostname,
  );
  const read = (value: Text | undefined): string | undefined => (value === undefined ? undefined : textOf(value));
  return {
    address: host?.address ?? namesake?.[1].address,
    proxy: proxyFor(url, proxy),
    ca: read(host?.ca),
    clientCert: read(host?.clientCert),
    clientKey: read(host?.clientKey),
    skipVerify: host?.skipVerify,
  };
}
