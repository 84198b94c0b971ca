need ruby rake
write Rakefile 'require "rake/testtask"' 'Rake::TestTask.new'
write test/test_files.rb <<'RUBY'
require "minitest/autorun"
require "tempfile"
class TestFiles < Minitest::Test
  def test_a_temporary_file
    Tempfile.create { |file| assert_equal 2, file.write("hi") }
  end
end
RUBY

prints '1 assertions, 0 failures' jailed 'rake test'
