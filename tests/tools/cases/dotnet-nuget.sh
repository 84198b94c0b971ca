use_dotnet
serve_nuget
write ~/.nuget/NuGet/NuGet.Config <<XML
<configuration>
  <packageSources>
    <clear/>
    <add key="company" value="$REGISTRY/nuget/index.json" allowInsecureConnections="true"/>
  </packageSources>
  <packageSourceCredentials>
    <company><add key="Username" value="user"/><add key="ClearTextPassword" value="$TOKEN"/></company>
  </packageSourceCredentials>
</configuration>
XML
as_user 'dotnet new console --no-update-check --no-restore; dotnet add package tiny-old --version 1.0.0'
remember_caches ~/.nuget

hides_token ~/.nuget/NuGet/NuGet.Config
check_package_manager 'rm -rf bin obj' 'dotnet run' 'dotnet add package tiny-new --version 1.0.0 >&2'
