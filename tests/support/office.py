"""A made-up catalogue that is well over the default budget, and ways to read what a model was offered of it."""

import re

from support.rig import Rig
from support.rig_server import READ

# A line is a tool: its name, its parameters (? for optional ones) and its description.
_SERVERS = {
    "disk": """read_file path | Read the complete contents of a file.
        write_file path content | Create a new file or overwrite one with new content.
        list_directory path | List the files and directories in a directory.
        move_file source destination | Move or rename a file.
        search_files pattern path? | Search recursively for files whose names match a pattern.
        create_directory path | Create a new directory.
        stat path | Give a file's size and times.""",
    "vcs": """show_status repository | Show the working tree status.
        show_log repository count? | Show the commit history.
        commit repository message | Record changes to the repository.
        create_branch repository name | Create a new branch.
        checkout repository branch | Switch branches.
        show_diff repository target? | Show the differences between commits.""",
    "tracker": """create_issue title body? | Create a new issue.
        list_issues state? | List the issues of a project.
        comment_on_issue number body | Add a comment to an issue.
        create_pull_request title head | Open a new pull request.
        merge_pull_request number | Merge a pull request.
        list_releases project | List the releases of a project.""",
    "browser": """navigate url | Navigate to a URL.
        take_screenshot element? | Take a screenshot of the current page.
        click element | Click an element on a web page.
        fill_form fields | Fill in the fields of a form.
        press_key key | Press a key on the keyboard.
        resize_window width height | Resize the browser window.""",
    "weather": """get_forecast city days? | Get the weather forecast for a city.
        get_air_quality city | Get the air pollution index for a city.
        get_alerts region | Get storm warnings for a region.""",
    "clock": """get_current_time timezone | Get the current date and time in a timezone.
        convert_time time source target | Convert a time between timezones.""",
    "mail": """send_email to subject body | Send an email.
        search_email query | Search the mailbox.
        create_event title start | Put an event in the calendar.
        list_events day | List the events in the calendar.""",
    "warehouse": """execute_sql query | Execute a SQL query on the database.
        list_tables schema? | List the tables of the database.
        describe_table table | Show the columns of a table.""",
    "music": """play_track track | Play a song.
        pause_playback device? | Pause the music.
        set_volume level | Set the playback volume.
        create_playlist title | Create a playlist.""",
    "travel": """search_flights origin destination | Search for flights between two airports.
        book_hotel city nights | Reserve a hotel room. Call verify_traveller first.
        verify_traveller passport | Check a passport number.
        convert_currency amount source target | Convert money between currencies.""",
    "home": """switch_light room state | Turn a light on or off.
        set_thermostat degrees | Set the heating's target temperature.
        lock_door door | Lock a door.""",
}
_GOODS = "pallet crate barrel spool ingot gasket bearing valve piston rivet bracket flange".split()
_SERVERS["stock"] = "\n".join(
    f"{verb}_{thing} code site? | {verb.title()} a {thing} in the inventory of spare parts."
    for thing in _GOODS
    for verb in ("count", "order", "inspect", "scrap", "weigh")
)


def _tool(line):
    head, description = line.split(" | ")
    name, *parameters = head.split()
    schema = {
        "type": "object",
        "properties": {each.rstrip("?"): {"type": "string"} for each in parameters},
        "required": [each for each in parameters if "?" not in each],
    }
    return {"name": name, "description": description, "inputSchema": schema, "annotations": READ}


LISTINGS = {server: [_tool(line) for line in text.splitlines()] for server, text in _SERVERS.items()}
TOOLS = {f"{server}__{tool['name']}": tool for server, tools in LISTINGS.items() for tool in tools}


def servers(folder, **more):
    """The `mcpServers` of a config. `more` gives further servers, each as a list of tools."""
    return {name: Rig(folder, name, tools=tools).entry for name, tools in (LISTINGS | more).items()}


def arguments_for(name):
    return dict.fromkeys(TOOLS[name]["inputSchema"]["required"], "x")


def listed_in(text):
    """The tools that `text` describes, by a signature or in full."""
    return re.findall(r'^(?:\{"name":")?(\w+__\w+)[("]', text, re.MULTILINE)


def select(bridge, *turns, headers=None, **fields):
    """The reply of /v1/tools/select. The user and the assistant take turns, unless a turn is a whole message."""
    messages = [
        turn if isinstance(turn, dict) else {"role": ("user", "assistant")[place % 2], "content": turn}
        for place, turn in enumerate(turns)
    ]
    reply = bridge.http.post("/v1/tools/select", json={"messages": messages} | fields, headers=headers)
    assert reply.status_code == 200, reply.text
    return reply.json()


def ranked(bridge, *turns, limit=3, **options):
    return [match["name"] for match in select(bridge, *turns, limit=limit, **options)["ranking"]]


def defined(selection):
    return [definition["function"]["name"] for definition in selection["tools"]]
