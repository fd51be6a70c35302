import { type Table, valueAt } from "../containerd/tables.ts";
import type { RegistryEndpoint } from "../gen/kkctl/v1/registry_pb.ts";
import type { WantedSetting } from "./json-settings.ts";
import { loginKeyOf } from "./names.ts";

/** The settings that give a config.json these logins, in the form that `docker login` writes. */
export function loginSettings(logins: readonly RegistryEndpoint[], current: Table): WantedSetting[] {
  return logins.flatMap(({ authority, username, password, identityToken }) => {
    const key = loginKeyOf(authority);
    const auth = username ? { auth: Buffer.from(`${username}:${password}`).toString("base64") } : {};
    // Docker asks a credential helper in place of the file, unless the host's own helper is the empty one.
    const hasHelper = current.credsStore || valueAt(current, ["credHelpers", key]) !== undefined;
    return [
      { path: ["auths", key], value: { ...auth, ...(identityToken && { identitytoken: identityToken }) } },
      ...(hasHelper ? [{ path: ["credHelpers", key], value: "" }] : []),
    ];
  });
}
