"""MSBuild output with a library and a satellite assembly, under a path with spaces and non-ASCII characters."""

import shutil

import pytest

from domicile import Domain
from support.harness import TESTS, assert_error_exit, assert_same_output, run_domicile
from support.installations import write_file

PROJECT = """<Project Sdk="Microsoft.NET.Sdk">
  <PropertyGroup><TargetFramework>net10.0</TargetFramework><ImplicitUsings>enable</ImplicitUsings>{}</PropertyGroup>
  <ItemGroup>{}</ItemGroup>
</Project>"""
RESX_TEMPLATE = '<root><data name="Greeting"><value>{}</value></data></root>'
FILES = {
    "nuget.config": "<configuration><packageSources><clear/></packageSources></configuration>",
    "Lib/Lib.csproj": PROJECT.format("<DebugType>embedded</DebugType><AssemblyName>Библиотека 库</AssemblyName>", ""),
    "Lib/Words.resx": RESX_TEMPLATE.format("hello"),
    "Lib/Words.fr.resx": RESX_TEMPLATE.format("bonjour"),
    "Lib/Door.cs": """
        public class Door
        {
            public static string Greet(string culture) =>
                new System.Resources.ResourceManager("Lib.Words", typeof(Door).Assembly)
                    .GetString("Greeting", new(culture));
            public static void Slam() => throw new InvalidOperationException();
        }""",
    "App/App.csproj": PROJECT.format(
        "<OutputType>Exe</OutputType><AssemblyName>My App</AssemblyName>",
        '<ProjectReference Include="../Lib/Lib.csproj"/>',
    ),
    "App/Program.cs": """
        Console.WriteLine($"{Door.Greet("fr-FR")} {Door.Greet("")} {typeof(Door).Assembly.Location} {args[0]}");
        try { Door.Slam(); } catch (Exception error) { Console.WriteLine(error); }""",
}


def run_msbuild(toolchain, directory, *arguments):
    settings = {"DOTNET_CLI_HOME": directory, "DOTNET_CLI_TELEMETRY_OPTOUT": 1}
    result = toolchain.run_dotnet(*arguments, "--disable-build-servers", cwd=directory, **settings)
    assert result.status == 0, result.stdout


@pytest.fixture(scope="module")
def project_directory(toolchain, tmp_path_factory):
    directory = tmp_path_factory.mktemp("projects") / "Мои проекты"
    for name, text in FILES.items():
        write_file(directory / name, text)
    for arguments in (["build"], ["publish", "-o", "published"]):
        run_msbuild(toolchain, directory, *arguments, "App")
    return directory


def test_manual_example_library_builds(toolchain, tmp_path):
    directory = shutil.copytree(TESTS.parent / "examples/manual", tmp_path / "manual")
    write_file(directory / "nuget.config", FILES["nuget.config"])
    run_msbuild(toolchain, directory, "build", "-c", "Release", "-o", ".")
    with Domain() as domain:
        assert "Pricing.Engine" in domain.load(directory / "Pricing.dll").type_names()


@pytest.mark.parametrize("output", ["App/bin/Debug/net10.0", "published"])
def test_built_project_matches_dotnet(project_directory, output, on_dotnet):
    expected = on_dotnet(program := project_directory / output / "My App.dll", "né ici")
    assert expected.stdout.startswith("bonjour hello")
    assert_same_output(run_domicile("run", program, "né ici"), expected)


@pytest.mark.parametrize(
    ("path", "phrase"),
    [
        ("published/My App", "My App.dll"),
        ("App/App.csproj", "dotnet build"),
        ("App/obj/Debug/net10.0/ref/My App.dll", "reference assembly"),
    ],
)
def test_running_wrong_project_file_prints_hint(project_directory, path, phrase):
    assert_error_exit(run_domicile("run", project_directory / path), "help: ", phrase)
