# The user has never run dotnet, and no registry is in reach.
use_dotnet
write ~/.nuget/NuGet/NuGet.Config '<configuration><packageSources><clear/></packageSources></configuration>'

prints 'Hello, World!' jailed 'dotnet new console --no-update-check >&2; dotnet build >&2; dotnet run --no-build'
prints 'Hello, World!' as_user 'dotnet run'
